//! The `sentinel` program.

#[global_allocator]
static ALLOCATOR: sentinel::Allocator = sentinel::Allocator;

fn main() -> std::process::ExitCode {
    sentinel::main()
}
