//! What the host knows of each row, and how prompts of unequal lengths share one pass.

/// One sequence of a batch.
#[derive(Clone, Debug, Default)]
pub(super) struct Row {
    /// The prompt and the new tokens so far. All but the last are in the cache.
    pub tokens: Vec<u32>,
    /// The most new tokens that are still to come.
    pub left: usize,
    /// How many of the tokens are the prompt.
    pub prompt_length: usize,
    /// The number of its random sequence.
    pub stream: u32,
}

impl Row {
    /// The tokens of `prompt` that need not be run again. Its last always must, for the logits.
    fn cached(&self, prompt: &[u32]) -> usize {
        let common = self.tokens.iter().zip(prompt).take_while(|(own, new)| own == new).count();
        common.min(self.tokens.len().min(prompt.len()).saturating_sub(1))
    }
}

/// Rows that all end with the last token of a pass. One with fewer new tokens than others starts
/// earlier: among the tokens that it has cached, and then before position 0, where the engine
/// neither writes nor attends.
pub(super) struct Prefill {
    pub rows: Vec<Row>,
    /// The tokens of each row that go through the model. A greater number only pads the rows.
    pub length: usize,
    /// Those of all rows that were not in the cache.
    pub new_tokens: usize,
}

impl Prefill {
    pub fn new(
        old: &[Row],
        prompts: &[&[u32]],
        keeps_cache: bool,
        (max_tokens, context): (usize, usize),
        first_stream: u32,
    ) -> Self {
        let mut prefill = Self { rows: vec![Row::default(); old.len()], length: 0, new_tokens: 0 };
        for (at, ((row, old), prompt)) in (0..).zip(prefill.rows.iter_mut().zip(old).zip(prompts)) {
            (row.prompt_length, row.stream) = (prompt.len(), first_stream.wrapping_add(at));
            let new = prompt.len() - if keeps_cache { old.cached(prompt) } else { 0 };
            (prefill.length, prefill.new_tokens) =
                (prefill.length.max(new), prefill.new_tokens + new);
            row.left = max_tokens.min(context - prompt.len());
            row.tokens.reserve_exact(prompt.len() + row.left);
            row.tokens.extend(*prompt);
        }
        prefill
    }

    /// The same rows, from an empty cache.
    pub fn again(rows: &[Row]) -> Self {
        let lengths = || rows.iter().map(|row| row.tokens.len());
        Self {
            rows: rows.into(),
            length: lengths().max().unwrap_or(0),
            new_tokens: lengths().sum(),
        }
    }

    /// The position of each row's first token.
    pub fn starts(&self) -> Vec<i32> {
        self.rows.iter().map(|row| row.tokens.len() as i32 - self.length as i32).collect()
    }

    /// The number of tokens in each row's cache once its last token is drawn.
    pub fn ends(&self) -> Vec<i32> {
        self.rows.iter().map(|row| (row.tokens.len() + row.left) as i32 - 1).collect()
    }

    /// `count` tokens of each row, from the one at `first` in the pass.
    pub fn ids(&self, first: usize, count: usize) -> Vec<u32> {
        let id = |row: &Row, at: usize| {
            (row.tokens.len() + at)
                .checked_sub(self.length)
                .map_or(0, |position| row.tokens[position])
        };
        self.rows.iter().flat_map(|row| (first..first + count).map(move |at| id(row, at))).collect()
    }
}
