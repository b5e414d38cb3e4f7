fn main() -> std::process::ExitCode {
    stackturn::main()
}
