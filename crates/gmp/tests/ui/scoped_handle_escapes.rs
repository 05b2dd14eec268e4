fn main() {
    let handle = gmp::scope(|scope| scope.go(|| 1));
    handle.join().unwrap();
}
