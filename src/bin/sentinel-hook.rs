//! The `sentinel-hook` program.

fn main() -> std::process::ExitCode {
    sentinel::hook_main()
}
