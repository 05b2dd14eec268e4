fn main() {
    let list = vec![1];
    gmp::go(|| list.len());
}
