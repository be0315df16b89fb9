fn main() -> std::process::ExitCode {
    twinat::cli::main()
}
