//! What drives a device.

use std::path::Path;

/// A device's driver and firmware, as far as the kernel tells.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Make {
    /// The kernel's driver, such as `mlx5_core`. A software device has only a description.
    pub driver: Option<String>,
    /// The firmware's version.
    pub firmware: Option<String>,
}

impl Make {
    /// Reads it for the device with this name.
    pub fn of(device: &str) -> Self {
        let folder = Path::new(super::SYSFS).join("infiniband").join(device);
        let text = |name| {
            let text = std::fs::read_to_string(folder.join(name)).ok()?;
            Some(text.trim().to_owned()).filter(|it| !it.is_empty())
        };
        // A software device's parent is the network card below it.
        let is_software = folder.join("parent").exists()
            || text("node_desc").is_some_and(|it| it.starts_with("Software"));
        let link = std::fs::read_link(folder.join("device/driver")).ok();
        let bound = link.and_then(|it| Some(it.file_name()?.to_str()?.to_owned()));
        Self {
            driver: bound.filter(|_| !is_software).or_else(|| text("node_desc")),
            firmware: text("fw_ver"),
        }
    }
}
