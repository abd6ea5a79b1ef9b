use ringlog_sys::heap::ReusingAllocator;

#[global_allocator]
static ALLOCATOR: ReusingAllocator = ReusingAllocator;

fn main() -> std::process::ExitCode {
    ringlogd::ctl::main()
}
