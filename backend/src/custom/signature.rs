//! What a custom kernel's arguments say that it takes, and whether its code agrees.

use std::alloc::Layout as Shape;
use std::fmt;
use std::ops::RangeInclusive;

use crate::DType;

/// The interface that a struct of arguments declares.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    /// The struct's name.
    pub name: &'static str,
    /// The threads of a workgroup along each axis; at least 1.
    pub workgroup: [u32; 3],
    /// The tensors, in the order of their bindings.
    pub tensors: &'static [Parameter],
    /// The size and alignment of each push constant. They are laid out as a C struct.
    pub constants: &'static [Shape],
    /// Which constant is the rows, if the kernel is row-wise.
    pub rows: Option<usize>,
}

/// One tensor of a [`Signature`].
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Parameter {
    /// The field's name.
    pub name: &'static str,
    /// The type of the elements.
    pub dtype: DType,
    /// Whether the kernel may write to it.
    pub writes: bool,
    /// Whether every piece of a row-wise launch gets all of it.
    pub whole: bool,
    /// Whether the code may see it as u32 words, which it may for any dtype of another size.
    pub words: bool,
}

/// The interface that an entry point really has.
#[derive(Debug)]
pub struct Interface {
    /// The threads of a workgroup, if the code fixes them.
    pub workgroup: Option<[u32; 3]>,
    /// The buffers that it uses.
    pub bindings: Vec<Declared>,
    /// The size of the push constants, without and with the padding at their end.
    pub constant_bytes: RangeInclusive<usize>,
}

/// One buffer of an [`Interface`].
#[derive(Debug)]
pub struct Declared {
    /// Its number.
    pub binding: usize,
    /// Whether the code may write to it, if the language tells.
    pub writes: Option<bool>,
    /// The scalars that it is made of, such as `f32`. Empty if the language does not tell.
    pub scalars: Vec<String>,
}

impl Signature {
    /// The most bytes of push constants, which is what every Vulkan device has.
    pub const MAX_CONSTANT_BYTES: usize = 128;

    /// Where a push constant starts.
    pub const fn offset(&self, constant: usize) -> usize {
        self.end_of(constant).next_multiple_of(self.constants[constant].align())
    }

    /// Where the first `count` constants end.
    const fn end_of(&self, count: usize) -> usize {
        match count {
            0 => 0,
            _ => self.offset(count - 1) + self.constants[count - 1].size(),
        }
    }

    /// The size of the push constants, in whole words.
    pub const fn constant_bytes(&self) -> usize {
        self.end_of(self.constants.len()).next_multiple_of(4)
    }

    pub(crate) fn rows_offset(&self) -> Option<usize> {
        self.rows.map(|rows| self.offset(rows))
    }

    /// The threads of one workgroup.
    pub fn threads(&self) -> u64 {
        self.workgroup.iter().fold(1, |count, &side| count.saturating_mul(side.into()))
    }

    /// Refuses a workgroup with more threads than a device has, along an axis or in all.
    pub fn check_workgroup(&self, sides: [u32; 3], threads: u32) -> Result<(), String> {
        let (name, own) = (self.name, self.workgroup);
        if self.threads() <= threads.into() && (0..3).all(|axis| own[axis] <= sides[axis]) {
            return Ok(());
        }
        Err(format!(
            "`{name}` has workgroups of {own:?}, but the device allows {sides:?}, and {threads} \
             threads in all; use smaller ones"
        ))
    }

    /// Names each way in which the code differs, with both sides.
    pub fn check(&self, code: &Interface) -> Result<(), String> {
        let (name, mut problems) = (self.name, Vec::new());
        if let Some(theirs) = code.workgroup.filter(|&theirs| theirs != self.workgroup) {
            let ours = self.workgroup;
            problems.push(format!("`{name}` has workgroups of {ours:?}, and the code {theirs:?}"));
        }
        let (ours, theirs) = (self.constant_bytes(), &code.constant_bytes);
        if !theirs.contains(&ours) {
            let theirs = theirs.start();
            problems.push(format!(
                "`{name}` has {ours} bytes of push constants, and the code uses {theirs}"
            ));
        }
        for (binding, ours) in self.tensors.iter().enumerate() {
            let mut declared = code.bindings.iter().filter(|theirs| theirs.binding == binding);
            let theirs = match declared.clone().next() {
                None => Some("does not use it".into()),
                Some(_) => {
                    declared.find(|theirs| !ours.fits(theirs)).map(|as_| format!("has {as_}"))
                }
            };
            problems.extend(theirs.map(|theirs| {
                format!("at binding {binding}, `{name}` has {ours}, and the code {theirs}")
            }));
        }
        for theirs in code.bindings.iter().filter(|theirs| theirs.binding >= self.tensors.len()) {
            let binding = theirs.binding;
            problems
                .push(format!("at binding {binding}, `{name}` has nothing, and the code {theirs}"));
        }
        if problems.is_empty() { Ok(()) } else { Err(problems.join("; ")) }
    }
}

impl Parameter {
    fn fits(&self, theirs: &Declared) -> bool {
        let has = |dtype: DType| theirs.scalars.iter().any(|scalar| scalar == dtype.name());
        let has_bits = |bits: &str| theirs.scalars.iter().any(|scalar| scalar == bits);
        // Languages lack some of the types that are not 32 bits wide.
        let as_bits = (self.words || self.dtype.size() != 4) && has(DType::U32)
            || self.dtype.size() == 2 && has_bits("u16");
        theirs.writes.is_none_or(|writes| writes == self.writes)
            && (theirs.scalars.is_empty() || has(self.dtype) || as_bits)
    }
}

fn access(writes: bool) -> &'static str {
    if writes { "writable" } else { "read-only" }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} {} `{}`", access(self.writes), self.dtype, self.name)
    }
}

impl fmt::Display for Declared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let access = self.writes.map_or(String::new(), |writes| format!("{} ", access(writes)));
        match self.scalars.is_empty() {
            true => write!(f, "a {access}buffer"),
            false => write!(f, "a {access}buffer of {}", self.scalars.join(" and ")),
        }
    }
}
