fn main() -> std::process::ExitCode {
    twinat::commands::main()
}
