/// A scan makes many small, short-lived strings, which the system's allocator serves a tenth more slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    triager::main()
}
