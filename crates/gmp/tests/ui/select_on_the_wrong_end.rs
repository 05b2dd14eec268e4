fn main() {
    let (sender, _receiver) = gmp::chan::bounded::<u8>(0);
    gmp::select! { recv(sender) -> _ => () }
}
