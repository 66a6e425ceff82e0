//! Open MPI and MPICH on the provider.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::{Provider, succeed};

const HPCC_EXAMPLE: &str = "/usr/share/doc/hpcc/examples/_hpccinf.txt";

impl Provider {
    /// Runs an MPI job, and checks in the log that its ranks met through us, on `transport`.
    fn run_job(&self, command: &mut Command, transport: &str) -> String {
        let log = succeed(
            command
                .env("FI_LOG_LEVEL", "info")
                .env("FI_LOG_PROV", "rxmrs"),
        );
        let connections: Vec<_> = log
            .lines()
            .filter(|line| line.contains("> connected "))
            .collect();
        let as_asked = |line: &&str| line.ends_with(&format!("transport={transport}"));
        assert!(
            connections.len() >= 2 && connections.iter().all(as_asked),
            "{log}"
        );
        log
    }

    /// `mpirun`, for two ranks.
    fn open_mpi(&self) -> Command {
        let mut command = self.command("mpirun.openmpi");
        command.args(["--allow-run-as-root", "--oversubscribe", "-np", "2"]);
        for (name, value) in [
            ("oob_tcp_if_include", "lo"),
            ("pml", "cm"),
            ("mtl", "ofi"),
            ("btl", "self"),
            ("mtl_ofi_provider_include", "rxmrs"),
        ] {
            command.args(["--mca", name, value]);
        }
        command
    }

    /// Runs `tests/c/slow_rank`, which sends ten times what the receiver may hold.
    pub(crate) fn slow_rank(&self, transport: &str) {
        let program = rxm_tests::compile("slow_rank", &["-l:libmpi.so.40".into()]);
        let mut command = self.open_mpi();
        command.env("FI_RXMRS_UNEXPECTED_LIMIT", "4M");
        let log = self.run_job(command.arg(program).arg("80000"), transport);
        assert!(log.contains("80000 arrived in order"), "{log}");
    }

    /// Runs Debian's `hpcc` on two ranks, with its example input.
    pub(crate) fn hpcc(&self, transport: &str) {
        let example = fs::read_to_string(HPCC_EXAMPLE).expect(HPCC_EXAMPLE);
        let input = example
            .lines()
            .map(|line| match line.split_whitespace().nth(1) {
                Some("Ps") => "1 Ps\n".to_owned(),
                _ => format!("{line}\n"),
            });
        fs::write(
            self.folder.path().join("hpccinf.txt"),
            input.collect::<String>(),
        )
        .unwrap();
        self.run_job(self.open_mpi().arg("hpcc"), transport);
        let report = fs::read_to_string(self.folder.path().join("hpccoutf.txt")).unwrap();
        assert!(report.lines().any(|line| line == "Success=1"), "{report}");
    }

    /// Runs `tests/c/mpi` on four ranks of conda-forge's MPICH.
    pub(crate) fn mpich(&self, transport: &str) {
        let prefix = std::env::var_os("RXM_CONDA_PREFIX").map(PathBuf::from);
        let prefix = prefix.expect("RXM_CONDA_PREFIX names a conda environment with MPICH");
        let at = prefix.display();
        let flags = [
            format!("-I{at}/include"),
            format!("-L{at}/lib"),
            "-Xlinker".into(),
            format!("-rpath={at}/lib"),
            "-lmpi".into(),
        ];
        let mut command = self.command(prefix.join("bin/mpiexec"));
        command.args(["-launcher", "fork", "-iface", "lo", "-n", "4"]);
        command.arg(rxm_tests::compile("mpi", &flags));
        command.envs([
            ("FI_PROVIDER", "rxmrs"),
            ("MPIR_CVAR_CH4_NETMOD", "ofi"),
            // Ranks on one host would otherwise use MPICH's own shared memory.
            ("MPIR_CVAR_NOLOCAL", "1"),
            ("MPIR_CVAR_DEBUG_SUMMARY", "1"),
        ]);
        let log = self.run_job(&mut command, transport);
        // MPICH falls back to messages for whatever a provider seems to lack.
        for feature in ["TAGGED", "RMA", "ATOMICS"] {
            assert!(
                log.contains(&format!("MPIDI_OFI_ENABLE_{feature}: 1")),
                "{log}"
            );
        }
        let verdict = log.lines().find(|line| line.starts_with("4 ranks passed"));
        eprintln!("{}", verdict.expect(&log));
    }
}
