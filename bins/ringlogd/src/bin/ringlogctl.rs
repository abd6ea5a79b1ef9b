fn main() -> std::process::ExitCode {
    ringlogd::ctl::main()
}
