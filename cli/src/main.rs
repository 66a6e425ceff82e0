//! The `rxm` command. It lives in a library so that the fuzz targets can link its parsers.

fn main() -> std::process::ExitCode {
    rxm_cli::main()
}
