//! Device memory: how bytes get there, in how many pieces, and who holds them.

mod upload;

pub use upload::upload_policy;
