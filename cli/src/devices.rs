//! `heapwise devices`.

use std::io::{self, Write};

use heapwise::{BackendDevices, Bytes, DeviceInfo, Heap};
use serde_json::{Value, json};

use crate::arguments::Common;
use crate::error::{Error, Result};
use crate::terminal;

pub fn run(common: &Common) -> Result<()> {
    let mut backends = heapwise::devices();
    if common.device() != "auto" {
        keep_named(&mut backends, common.device())?;
    }
    if common.json {
        let backends: Vec<_> = backends.iter().map(backend_json).collect();
        return Ok(terminal::print_json(&json!({ "backends": backends }))?);
    }
    let mut out = io::stdout().lock();
    for backend in &backends {
        match &backend.devices {
            Ok(devices) => devices.iter().try_for_each(|device| print_device(&mut out, device))?,
            Err(reason) => writeln!(out, "{}: unavailable: {reason}", backend.backend)?,
        }
    }
    Ok(())
}

/// Leaves one backend, or with an index one device.
fn keep_named(backends: &mut Vec<BackendDevices>, name: &str) -> Result<()> {
    backends.retain_mut(|listed| {
        if let (Ok(devices), true) = (&mut listed.devices, name.contains(':')) {
            devices.retain(|device| device.id() == name);
            return !devices.is_empty();
        }
        name.split(':').next() == Some(listed.backend)
    });
    if backends.is_empty() {
        return Err(Error::Failed(format!(
            "there is no {name}; `heapwise devices` lists them all"
        )));
    }
    Ok(())
}

fn print_device(out: &mut impl Write, device: &DeviceInfo) -> io::Result<()> {
    writeln!(out, "{}: {} ({})", device.id(), device.name, device.kind)?;
    let mut row = |label: &str, value: &str| match value {
        "" => Ok(()),
        _ => writeln!(out, "  {label:<15}{value}"),
    };
    row("driver", &device.driver)?;
    for (index, heap) in device.heaps.iter().enumerate() {
        row(&format!("heap {index}"), &describe_heap(heap, device.upload.heap == Some(index)))?;
    }
    row("largest buffer", &Bytes(device.max_buffer_bytes).to_string())?;
    row("upload", &format!("{}: {}", device.upload.path, device.upload.reason))?;
    row("fast dtypes", &fast_dtypes(device).join(", "))?;
    row("features", &device.features.join(", "))
}

fn describe_heap(heap: &Heap, holds_tensors: bool) -> String {
    let traits = [
        (heap.device_local, ", device-local"),
        (heap.host_visible, ", host-visible"),
        (holds_tensors, ", holds the tensors"),
    ];
    let traits: String = traits.iter().filter(|(has, _)| *has).map(|(_, text)| *text).collect();
    format!("{}{traits}", Bytes(heap.bytes))
}

fn fast_dtypes(device: &DeviceInfo) -> Vec<&'static str> {
    device.fast_dtypes.iter().map(|dtype| dtype.name()).collect()
}

fn backend_json(backend: &BackendDevices) -> Value {
    let devices: Vec<_> = backend.devices.iter().flatten().map(device_json).collect();
    let unavailable = backend.devices.as_ref().err();
    json!({"backend": backend.backend, "unavailable": unavailable, "devices": devices})
}

fn device_json(device: &DeviceInfo) -> Value {
    let heap = |heap: &Heap| {
        let Heap { bytes, device_local, host_visible, .. } = *heap;
        json!({"bytes": bytes, "device_local": device_local, "host_visible": host_visible})
    };
    let upload = &device.upload;
    json!({
        "id": device.id(),
        "name": device.name,
        "kind": device.kind.to_string(),
        "driver": device.driver,
        "heaps": device.heaps.iter().map(heap).collect::<Vec<_>>(),
        "max_buffer_bytes": device.max_buffer_bytes,
        "reads_host_memory": device.reads_host_memory,
        "upload": {"path": upload.path.to_string(), "heap": upload.heap, "reason": upload.reason},
        "fast_dtypes": fast_dtypes(device),
        "features": device.features,
    })
}
