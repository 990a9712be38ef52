//! Walks a GGUF header, which is read in place: no size that it claims is ever allocated.

use std::borrow::Cow;
use std::path::Path;

use heapwise_core::Bytes;
use serde_json::{Number, Value};

use crate::{Error, Result};

/// The largest vocabularies in use take about 15 MiB, in 1.3 million values.
const MAX_HEADER_BYTES: u64 = 64 << 20;
const MAX_VALUES: u64 = 1 << 22;
const MAX_DEPTH: usize = 8;

const STRING: u32 = 8;
const ARRAY: u32 = 9;

pub(super) struct Cursor<'a> {
    path: &'a Path,
    file: &'a [u8],
    pub at: usize,
    /// The elements of all the arrays so far.
    values: u64,
}

impl<'a> Cursor<'a> {
    pub fn new(path: &'a Path, file: &'a [u8], at: usize) -> Self {
        Self { path, file, at, values: 0 }
    }

    pub fn damaged(&self, problem: impl std::fmt::Display) -> Error {
        Error::invalid(self.path, format!("has a damaged header: {problem}"))
    }

    pub fn take(&mut self, bytes: u64) -> Result<&'a [u8]> {
        let end = bytes.saturating_add(self.at as u64);
        if end > MAX_HEADER_BYTES {
            let limit = Bytes(MAX_HEADER_BYTES);
            return Err(self.damaged(format_args!("it claims {end} bytes; the limit is {limit}")));
        }
        let taken = self.file.get(self.at..end as usize).ok_or_else(|| Error::Incomplete {
            path: self.path.into(),
            expected: end,
            actual: self.file.len() as u64,
        })?;
        self.at = end as usize;
        Ok(taken)
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N as u64).map(|bytes| std::array::from_fn(|at| bytes[at]))
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    /// Reads the number of some things, of which there may be `limit`.
    pub fn count(&mut self, things: &str, limit: u64) -> Result<u64> {
        match self.u64()? {
            count if count <= limit => Ok(count),
            count => Err(self.damaged(format_args!("it claims {count} {things}, past {limit}"))),
        }
    }

    /// Reads a string of at most `limit` bytes. llama.cpp does not insist on UTF-8.
    pub fn text(&mut self, limit: u64) -> Result<Cow<'a, str>> {
        let length = self.count("bytes in a string", limit)?;
        self.take(length).map(String::from_utf8_lossy)
    }

    /// Checks a value with its type before it, and moves past it.
    pub fn skip_value(&mut self) -> Result<()> {
        let kind = self.u32()?;
        self.skip(kind, 0)
    }

    fn skip(&mut self, kind: u32, depth: usize) -> Result<()> {
        match kind {
            STRING => self.u64().and_then(|length| self.take(length)).map(drop),
            ARRAY if depth == MAX_DEPTH => {
                Err(self.damaged(format_args!("its arrays are nested over {MAX_DEPTH} deep")))
            }
            ARRAY => {
                let kind = self.u32()?;
                let count = self.count("more values", MAX_VALUES - self.values)?;
                self.values += count;
                (0..count).try_for_each(|_| self.skip(kind, depth + 1))
            }
            _ => self.scalar(kind).map(drop),
        }
    }

    /// Reads a value that [`skip_value`](Self::skip_value) has checked.
    pub fn value(&mut self) -> Result<Value> {
        let kind = self.u32()?;
        self.read(kind)
    }

    fn read(&mut self, kind: u32) -> Result<Value> {
        match kind {
            STRING => self.text(u64::MAX).map(Value::from),
            ARRAY => {
                let kind = self.u32()?;
                (0..self.u64()?).map(|_| self.read(kind)).collect()
            }
            _ => self.scalar(kind),
        }
    }

    fn scalar(&mut self, kind: u32) -> Result<Value> {
        let float = |x: f64| Number::from_f64(x).map_or_else(|| x.to_string().into(), Value::from);
        Ok(match kind {
            0 => u8::from_le_bytes(self.bytes()?).into(),
            1 => i8::from_le_bytes(self.bytes()?).into(),
            2 => u16::from_le_bytes(self.bytes()?).into(),
            3 => i16::from_le_bytes(self.bytes()?).into(),
            4 => self.u32()?.into(),
            5 => i32::from_le_bytes(self.bytes()?).into(),
            6 => float(f32::from_le_bytes(self.bytes()?).into()),
            7 => (self.bytes()? != [0]).into(),
            10 => self.u64()?.into(),
            11 => i64::from_le_bytes(self.bytes()?).into(),
            12 => float(f64::from_le_bytes(self.bytes()?)),
            _ => return Err(self.damaged(format_args!("there is no type of value {kind}"))),
        })
    }
}
