fn main() -> std::process::ExitCode {
    ringlogd::pipe::main()
}
