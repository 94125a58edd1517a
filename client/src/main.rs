fn main() -> std::process::ExitCode {
    mm::main()
}
