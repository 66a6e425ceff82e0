//! Holds every size, offset and constant to the installed C headers.

use std::process::Command;

/// Returns the compiler's complaints.
fn compile(source: &str) -> Result<(), String> {
    let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    std::fs::write(&file, source).unwrap();
    let output = Command::new("cc")
        .arg("-fsyntax-only")
        .arg(file.path())
        .output()
        .expect("a C compiler");
    match output.status.success() {
        true => Ok(()),
        false => Err(String::from_utf8_lossy(&output.stderr).into_owned()),
    }
}

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and librdmacm-dev"]
fn declarations_match_the_c_headers() {
    let source = rxm_verbs::header_check();
    compile(&source).unwrap_or_else(|complaints| panic!("{complaints}"));

    let wrong = source.replacen(") == ", ") == 1 + ", 1);
    let first_message = source.split('"').nth(1).unwrap();
    assert!(
        compile(&wrong).unwrap_err().contains(first_message),
        "a wrong offset is noticed"
    );
}
