fn main() {
    gmp::select! {}
}
