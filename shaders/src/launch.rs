//! A dispatch as a kernel's launcher describes it, before its shader is written.

use heapwise_backend::{Blocks, Constant, DType, Layout, Uniform, View};
use minijinja::{Value, context};

use crate::{Binding, MatrixShape, Patch};

/// Everything that decides the source of a shader on one device.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shader {
    /// The path of the kernel's template, without its extension.
    pub kernel: &'static str,
    pub threads: usize,
    /// Whether it uses shuffles or cooperative matrices.
    pub subgroups: bool,
    pub matrices: Option<MatrixShape>,
    /// The template's variables.
    pub settings: Vec<(&'static str, Value)>,
    pub operands: Vec<Operand>,
    /// The name and the type of each word of the parameters.
    pub params: Vec<(String, &'static str)>,
}

/// A view, as `lib/operand.wgsl` needs to know it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Operand {
    name: String,
    pub format: &'static str,
    blocks: Option<&'static Blocks>,
    rank: usize,
    lanes: usize,
    /// Whether each group of lanes is one vector in memory.
    packed: bool,
    /// Whether each group of lanes is one element, repeated.
    repeats: bool,
    /// Whether every row of blocks starts at a whole word.
    word_rows: bool,
    pub writes: bool,
}

impl Operand {
    /// Whether it holds f16, as elements or as the scales of blocks.
    pub fn has_f16(&self) -> bool {
        self.format == "f16" || self.blocks.is_some()
    }

    pub fn describe(&self, binding: usize) -> Value {
        let Self { name, format, blocks, rank, lanes, packed, repeats, word_rows, writes } = self;
        context! { name, format, blocks, rank, lanes, packed, repeats, word_rows, writes, binding }
    }
}

/// A shader and its arguments.
#[derive(Debug)]
pub(crate) struct Launch {
    pub shader: Shader,
    pub bindings: Vec<Binding>,
    pub params: Vec<u32>,
    pub patches: Vec<Patch>,
    pub groups: usize,
    copies_bits: bool,
}

impl Launch {
    pub fn new(kernel: &'static str, threads: usize, groups: usize) -> Self {
        let shader = Shader {
            kernel,
            threads,
            subgroups: false,
            matrices: None,
            settings: Vec::new(),
            operands: Vec::new(),
            params: Vec::new(),
        };
        let (bindings, params, patches) = Default::default();
        let mut launch = Self { shader, bindings, params, patches, groups, copies_bits: false };
        launch.param("groups", groups);
        launch
    }

    /// A launch with one thread for each of `count` tasks.
    pub fn flat(kernel: &'static str, threads: usize, count: usize) -> Self {
        let mut launch = Self::new(kernel, threads, count.div_ceil(threads));
        launch.param("count", count);
        launch
    }

    /// Sets a variable of the template. Each value makes another shader.
    pub fn set(&mut self, name: &'static str, value: impl Into<Value>) -> &mut Self {
        self.shader.settings.push((name, value.into()));
        self
    }

    /// Adds a `u32` parameter.
    pub fn param(&mut self, name: impl Into<String>, value: usize) -> &mut Self {
        self.word(name.into(), "u32", value as u32)
    }

    pub fn param_i32(&mut self, name: impl Into<String>, value: i32) -> &mut Self {
        self.word(name.into(), "i32", value.cast_unsigned())
    }

    pub fn param_f32(&mut self, name: impl Into<String>, value: f32) -> &mut Self {
        self.word(name.into(), "f32", value.to_bits())
    }

    /// Adds the low and the high word of a number, as `u32` parameters.
    pub fn uniform(&mut self, [low, high]: [String; 2], uniform: Uniform) -> &mut Self {
        let bits = match uniform {
            Uniform::Fixed(Constant(bits)) => bits,
            Uniform::Argument(index) => {
                let from = index * size_of::<Constant>()..(index + 1) * size_of::<Constant>();
                self.patches.push(Patch { to: size_of_val(&self.params[..]), from });
                0
            }
        };
        self.word(low, "u32", bits as u32).word(high, "u32", (bits >> 32) as u32)
    }

    fn word(&mut self, name: String, wgsl_type: &'static str, bits: u32) -> &mut Self {
        self.shader.params.push((name, wgsl_type));
        self.params.push(bits);
        self
    }

    /// Makes the float operands that follow unsigned integers, so that a copy keeps every bit.
    pub fn copy_bits(&mut self) -> &mut Self {
        self.copies_bits = true;
        self
    }

    /// Binds a view that the kernel reads `lanes` elements at a time: 1, 2, 4, or 8 floats.
    pub fn input(&mut self, name: impl Into<String>, view: &View, lanes: usize) -> &mut Self {
        self.bind(name.into(), view, lanes, false, view.has_aligned_rows(lanes))
    }

    /// The same, in one shader whatever the view's alignment.
    pub fn unaligned_input(&mut self, name: &str, view: &View, lanes: usize) -> &mut Self {
        self.bind(name.into(), view, lanes, false, false)
    }

    /// Binds a view that the kernel writes `lanes` elements at a time.
    pub fn output(&mut self, name: impl Into<String>, view: &View, lanes: usize) -> &mut Self {
        self.bind(name.into(), view, lanes, true, view.has_aligned_rows(lanes))
    }

    /// Adds the offset and the strides of a layout as parameters.
    pub fn layout(&mut self, name: &str, layout: &Layout) -> &mut Self {
        self.strides(name, layout.offset, &layout.strides, 1)
    }

    fn strides(&mut self, name: &str, offset: usize, strides: &[usize], unit: usize) -> &mut Self {
        self.param(format!("{name}_offset"), offset / unit);
        for (axis, stride) in strides.iter().enumerate() {
            self.param(format!("{name}_stride{axis}"), stride / unit);
        }
        self
    }

    fn bind(
        &mut self,
        name: String,
        view: &View,
        lanes: usize,
        writes: bool,
        is_aligned: bool,
    ) -> &mut Self {
        let rank = view.rank();
        let packed = lanes > 1 && is_aligned;
        if packed {
            self.strides(&name, view.offset, &view.strides[..rank - 1], lanes);
        } else {
            self.layout(&name, view);
            if lanes > 1 {
                self.param(format!("{name}_length"), view.shape[rank - 1]);
            }
        }
        let format = match view.dtype {
            DType::F16 | DType::BF16 if self.copies_bits => "u16",
            DType::F32 if self.copies_bits => "u32",
            DType::Bool => "u8",
            dtype => dtype.name(),
        };
        let blocks = view.dtype.blocks();
        let word_rows = blocks.is_some_and(|blocks| {
            let period = 4 >> blocks.bytes.trailing_zeros().min(2);
            period == 1 || view.has_aligned_rows(period * blocks.len)
        });
        let repeats =
            lanes > 1 && view.strides[rank - 1] == 0 && view.shape[rank - 1].is_multiple_of(lanes);
        let operand =
            Operand { name, format, blocks, rank, lanes, packed, repeats, word_rows, writes };
        self.shader.operands.push(operand);
        self.bindings.push(Binding::whole(view.slot, writes));
        self
    }
}
