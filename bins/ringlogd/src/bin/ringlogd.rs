fn main() -> std::process::ExitCode {
    ringlogd::daemon::main()
}
