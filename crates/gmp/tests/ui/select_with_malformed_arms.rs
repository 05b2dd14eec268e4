fn main() {
    gmp::select! { recv(receiver) => () }
    gmp::select! { send(sender) -> _ => () }
    gmp::select! { default -> _ => () }
    gmp::select! { receive(receiver) -> _ => () }
    gmp::select! { recv(receiver) -> _ => (); default => () }
    gmp::select! { default => (), default => () }
}
