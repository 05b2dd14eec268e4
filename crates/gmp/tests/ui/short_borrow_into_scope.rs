fn main() {
    gmp::scope(|scope| {
        let list = vec![1];
        scope.go(|| list.len());
    });
}
