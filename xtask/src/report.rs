//! Running steps one after the other, and summing them up.

use std::time::Instant;

use anyhow::{Result, ensure};

/// The outcome and time of each step. A failed step does not hide the ones after it.
#[derive(Default)]
pub(crate) struct Report {
    lines: Vec<String>,
    seconds: f64,
    failed: Vec<String>,
}

impl Report {
    pub(crate) fn step<T>(&mut self, name: &str, work: impl FnOnce() -> Result<T>) -> Option<T> {
        eprintln!("\n==== {name}");
        let start = Instant::now();
        let result = work();
        let seconds = start.elapsed().as_secs_f64();
        if let Err(error) = &result {
            eprintln!("xtask: {error:#}");
            self.failed.push(name.to_owned());
        }
        let outcome = if result.is_ok() { "ok" } else { "FAILED" };
        let line = format!("{seconds:7.1} s  {outcome:6}  {name}");
        eprintln!("{line}");
        self.lines.push(line);
        self.seconds += seconds;
        result.ok()
    }

    pub(crate) fn not_run(&mut self, notice: &str) {
        self.lines.push(format!("{:9}  NOT RUN {notice}", ""));
    }

    pub(crate) fn finish(self) -> Result<()> {
        eprintln!(
            "\n{}\n{:7.1} s  in all",
            self.lines.join("\n"),
            self.seconds
        );
        ensure!(self.failed.is_empty(), "failed: {}", self.failed.join(", "));
        Ok(())
    }
}
