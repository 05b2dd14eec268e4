fn main() {
    let lock = gmp::lock_os_thread();
    gmp::go(move || drop(lock));
}
