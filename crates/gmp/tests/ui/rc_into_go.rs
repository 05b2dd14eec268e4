fn main() {
    let shared = std::rc::Rc::new(1);
    gmp::go(move || *shared);
}
