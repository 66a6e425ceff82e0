//! Holds every size, offset and constant to the installed C headers.

use std::fmt::Write;
use std::process::Command;

/// Compiles one static assertion per fact, and returns the compiler's complaints.
fn compile(facts: &[(String, u64)]) -> Result<(), String> {
    let mut source = String::from("#include <stddef.h>\n#include <rdma/rdma_cma.h>\n");
    for (expression, value) in facts {
        writeln!(
            source,
            "_Static_assert(({expression}) == {value}, \"{expression} is not {value}\");"
        )
        .unwrap();
    }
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
    let mut facts = rxm_verbs::abi_facts();
    compile(&facts).unwrap_or_else(|complaints| panic!("{complaints}"));

    facts[0].1 += 1;
    assert!(
        compile(&facts).unwrap_err().contains(&facts[0].0),
        "a wrong offset is noticed"
    );
}
