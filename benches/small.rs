//! `cargo bench -p heapwise-benches`: the small cases, on the best device.

use heapwise::prelude::*;
use heapwise_benches::{Harness, Settings, Suite, Table};

fn main() -> heapwise_benches::Result<()> {
    let (mut harness, mut table) = (Harness::new(Settings::small()), Table::default());
    let mut failure = Ok(());
    harness.run(
        "auto",
        &DeviceOptions::default(),
        Suite::ALL,
        &mut |work, figure| match figure {
            Ok(figure) => print!("{}", table.row(&figure)),
            Err(error) if error.is_skip() => println!("{work}: {error}"),
            Err(error) => {
                println!("{work}: FAILED: {error}");
                failure = Err(error);
            }
        },
    )?;
    failure
}
