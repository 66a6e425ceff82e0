//! The progress bar.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// It draws only on a terminal, and leaves nothing behind.
pub(super) fn new() -> ProgressBar {
    let bar = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
    bar.with_style(style("{bytes}  {binary_bytes_per_sec}"))
}

pub(super) fn set_expected_length(bar: &ProgressBar, len: u64) {
    bar.set_length(len);
    bar.set_style(style(
        "{wide_bar} {bytes}/{total_bytes}  {binary_bytes_per_sec}  {eta} left",
    ));
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are well formed")
}

/// Leaves one line in the bar's place, for someone who was watching it.
pub(super) fn sum_up(bar: &ProgressBar, verb: &str) {
    bar.set_style(style(&format!(
        "{verb} {{bytes}} in {{elapsed}} ({{binary_bytes_per_sec}})"
    )));
    bar.abandon();
}
