//! What the machine has.

use anyhow::Context;
use muster_ledger::{Bytes, Gpu, MilliCpus, NodeSpec, Version};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

/// `NVML_NVLINK_MAX_LINKS`.
const MAX_LINKS: u32 = 18;

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Describes this machine. With `emulated`, that many stand-ins take the place of its GPUs, and its CPU and memory are
/// left unstated.
pub fn detect_node(name: &str, emulated: Option<usize>) -> anyhow::Result<NodeSpec> {
    let stand_in = Gpu { model: "Emulated".into(), memory: Some(Bytes::gibibytes(80)), ..Gpu::default() };
    let mut node = NodeSpec::emulated(name, emulated.unwrap_or(0), &stand_in);
    if emulated.is_none() {
        let memory = rustix::system::sysinfo();
        node.emulated = false;
        node.cpus = Some(MilliCpus(1000 * std::thread::available_parallelism()?.get() as u64));
        node.memory = Some(Bytes(memory.totalram * u64::from(memory.mem_unit)));
        let advice = "cannot read the GPUs through NVML. Check that `nvidia-smi` works, or pass --emulate-gpus N (0 \
                      for a machine with none)";
        add_gpus(&mut node).context(advice)?;
    }
    Ok(node)
}

fn add_gpus(node: &mut NodeSpec) -> Result<(), NvmlError> {
    let nvml = Nvml::init()?;
    let cuda = nvml.sys_cuda_driver_version()?;
    node.cuda = Some(Version { major: (cuda / 1000) as u16, minor: (cuda % 1000 / 10) as u16 });
    node.labels.insert("driver".into(), nvml.sys_driver_version()?.into());
    let mut ends = Vec::new();
    for index in 0..nvml.device_count()? {
        // One GPU that has fallen off the bus should not cost the fleet the rest.
        match nvml.device_by_index(index).and_then(|device| Ok((units_of(&device)?, link_ends(&device)))) {
            Ok((units, own_ends)) => {
                ends.extend(units.iter().map(|unit| if unit.mig.is_some() { Vec::new() } else { own_ends.clone() }));
                node.gpus.extend(units);
            }
            Err(error) => tracing::warn!("leaving out GPU {index}: {error}"),
        }
    }
    node.gpus.iter_mut().zip(link_groups(&ends)).for_each(|(gpu, group)| gpu.link_group = group);
    Ok(())
}

/// A GPU, or its MIG slices if it is cut into them.
fn units_of(device: &Device) -> Result<Vec<Gpu>, NvmlError> {
    let model = device.name()?;
    let unit = |unit: &Device, mig: Option<&str>| {
        // An "80GB" card reports a little under 80GiB, and a job that asks for 80GiB means that card.
        let memory = unit.memory_info().ok().map(|memory| Bytes(memory.total.next_multiple_of(1 << 30)));
        Ok(Gpu {
            uuid: unit.uuid()?.into(),
            model: model.as_str().into(),
            memory,
            link_group: None,
            mig: mig.map(Into::into),
        })
    };
    if !device.mig_mode().is_ok_and(|mode| mode.current == 1) {
        return Ok(vec![unit(device, None)?]);
    }
    // The count is the most that it can have, and an index with no slice is an error. A slice's name ends in its
    // profile.
    let slices = (0..device.mig_device_count()?).filter_map(|index| device.mig_device_by_index(index).ok());
    slices.map(|slice| unit(&slice, slice.name()?.rsplit(' ').next())).collect()
}

/// The PCI addresses at the far ends of a GPU's live NVLinks, and its own if it has any.
fn link_ends(device: &Device) -> Vec<String> {
    let links =
        (0..MAX_LINKS).map(|link| device.link_wrapper_for(link)).filter(|link| link.is_active().unwrap_or(false));
    let mut ends: Vec<String> = links.filter_map(|link| Some(link.remote_pci_info().ok()?.bus_id)).collect();
    ends.extend(device.pci_info().ok().filter(|_| !ends.is_empty()).map(|pci| pci.bus_id));
    ends
}

/// GPUs are in one group if links join them, directly or through switches or other GPUs.
fn link_groups(ends: &[Vec<String>]) -> Vec<Option<u8>> {
    let mut groups: Vec<usize> = (0..ends.len()).collect();
    for (a, b) in (0..ends.len()).flat_map(|a| (0..a).map(move |b| (a, b))) {
        if ends[a].iter().any(|end| ends[b].contains(end)) {
            let (kept, merged) = (groups[a].min(groups[b]), groups[a].max(groups[b]));
            groups.iter_mut().filter(|group| **group == merged).for_each(|group| *group = kept);
        }
    }
    groups.into_iter().zip(ends).map(|(group, ends)| (!ends.is_empty()).then_some(group as u8)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_group_gpus_directly_and_through_switches() {
        let ends =
            ["b a", "switch c", "a b", "", "switch e"].map(|ends| ends.split_whitespace().map(str::to_owned).collect());
        assert_eq!(link_groups(&ends), [Some(0), Some(1), Some(0), None, Some(1)]);
    }
}
