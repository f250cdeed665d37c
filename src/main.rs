fn main() -> std::process::ExitCode {
    triager::main()
}
