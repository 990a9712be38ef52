//! Saved tensors come back whole, and a failed save loses nothing.

use std::fs;

use heapwise_core::DType::*;
use heapwise_core::{Device, DeviceOptions, Tensor, compile};
use heapwise_formats::SafeTensors;

fn cpu() -> Device {
    let options = DeviceOptions::default();
    Device::from_backend(heapwise_backend_cpu::open(0, &options).unwrap(), &options).unwrap()
}

#[test]
fn every_dtype_and_layout_comes_back() {
    let (device, folder) = (cpu(), tempfile::tempdir().unwrap());
    let path = folder.path().join("saved.safetensors");
    let numbers = Tensor::from_slice(&device, &[0, 1, 2, 3, 4, 5], &[2, 3]).unwrap();
    let turned = |dtype| numbers.astype(dtype).unwrap().transpose(0, 1).unwrap();
    let dtypes = [U8, F16, I64, Bool, F32, I8, BF16, I32, U32, I16, U16];
    let mut tensors = Vec::from_iter(dtypes.map(|dtype| (format!("\"{dtype}\" é"), turned(dtype))));
    tensors.push(("empty".into(), numbers.slice(..0).unwrap()));
    tensors.push(("one byte".into(), turned(U8).slice((1, 1)).unwrap()));
    SafeTensors::save(&path, tensors.iter().map(|(name, tensor)| (name, tensor))).unwrap();

    let (file, bytes) = (SafeTensors::open(&path).unwrap(), fs::read(&path).unwrap());
    let foreign = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    assert_eq!(foreign.tensor("\"i8\" é").unwrap().data(), [0, 3, 1, 4, 2, 5]);
    assert_eq!(file.names().count(), tensors.len());
    for (name, tensor) in &tensors {
        let loaded = file.load(name, &device).unwrap();
        assert_eq!((loaded.dtype(), loaded.shape()), (tensor.dtype(), tensor.shape()));
        assert_eq!(loaded.to_string(), tensor.to_string());
        assert_eq!(file.get(name).unwrap().bytes.as_ptr().addr() % tensor.dtype().size(), 0);
    }
}

#[test]
fn a_failed_save_leaves_the_old_file_and_nothing_else() {
    let (device, folder) = (cpu(), tempfile::tempdir().unwrap());
    let (path, x) =
        (folder.path().join("x.safetensors"), Tensor::ones(&device, F32, &[2]).unwrap());
    SafeTensors::save(&path, [("x", &x)]).unwrap();
    let mut errors = vec![
        (SafeTensors::save(&path, [("x", &x), ("x", &x)]), "named x"),
        (SafeTensors::save(&path, [("__metadata__", &x)]), "named __metadata__"),
        (SafeTensors::save(folder.path().join("absent/x"), [("x", &x)]), "cannot write"),
    ];
    let traced = compile(std::slice::from_ref(&x), &[], |inputs, _| {
        errors.push((SafeTensors::save(&path, [("y", &inputs[0])]), "stand-in"));
        Ok(vec![])
    });
    traced.unwrap();
    for (outcome, words) in errors {
        let message = outcome.unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    assert_eq!(
        SafeTensors::open(&path).unwrap().load("x", &device).unwrap().to_string(),
        "[1. 1.]"
    );
}

#[test]
fn metadata_comes_back_and_is_written_in_one_order() {
    let folder = tempfile::tempdir().unwrap();
    let (path, x) = (folder.path().join("x"), Tensor::ones(&cpu(), F32, &[2]).unwrap());
    SafeTensors::save_with_metadata(&path, [("x", &x)], [("c", "\"é"), ("a", ""), ("b", "2")])
        .unwrap();
    let read = SafeTensors::open(&path).unwrap();
    assert_eq!(read.metadata(), [("a", ""), ("b", "2"), ("c", "\"é")].into());
    let bytes = fs::read(&path).unwrap();
    assert!(String::from_utf8_lossy(&bytes).contains(r#""__metadata__":{"a":"","b":"2","c""#));
    assert_eq!(safetensors::SafeTensors::deserialize(&bytes).unwrap().names(), ["x"]);
}

#[cfg(unix)]
mod unix {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
    use std::os::unix::net::UnixListener;
    use std::path::Path;

    use super::{F32, SafeTensors, Tensor, cpu};

    fn save(path: &Path, name: &str) -> heapwise_formats::Result<()> {
        SafeTensors::save(path, [(name, &Tensor::ones(&cpu(), F32, &[2]).unwrap())])
    }

    #[test]
    fn a_file_keeps_its_mode_and_owner_and_a_new_one_follows_the_umask() {
        let folder = tempfile::tempdir().unwrap();
        let (path, plain) = (folder.path().join("x"), folder.path().join("plain"));
        let access = |path: &Path| {
            let metadata = fs::metadata(path).unwrap();
            (metadata.mode(), metadata.uid(), metadata.gid())
        };
        fs::write(&plain, "").unwrap();
        save(&path, "x").unwrap();
        assert_eq!(access(&path), access(&plain));

        // Only root may give a file away.
        _ = chown(&path, Some(1234), Some(5678));
        for mode in [0o600, 0o666, 0o440] {
            fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
            let before = access(&path);
            save(&path, "x").unwrap();
            assert_eq!(access(&path), before);
        }
    }

    #[test]
    fn links_are_followed_and_stay() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name| folder.path().join(name);
        fs::create_dir(at("inner")).unwrap();
        symlink("inner/second", at("first")).unwrap();
        symlink("file", at("inner/second")).unwrap();
        for name in ["while dangling", "over a file"] {
            save(&at("first"), name).unwrap();
            assert!(at("first").is_symlink() && at("inner/second").is_symlink());
            assert!(SafeTensors::open(at("inner/file")).unwrap().contains(name));
        }
    }

    #[test]
    fn what_is_no_file_is_not_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name| folder.path().join(name);
        symlink("loop", at("loop")).unwrap();
        let _socket = UnixListener::bind(at("socket")).unwrap();
        for name in ["loop", "socket"] {
            assert!(save(&at(name), "x").unwrap_err().to_string().contains("cannot write"));
            assert!(!at(name).is_file());
        }
    }
}
