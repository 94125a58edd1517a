//! Lists to choose from: pickers, completions and the search of the history.

use unicode_width::UnicodeWidthStr;

use super::{
    layout, safe,
    style::{ACCENT, Line, PLAIN, QUIET, Span},
};

/// Where `list` has the entry whose number, counting from 1, the user has typed.
pub fn index<T>(typed: &str, list: &[T]) -> Option<usize> {
    let index = typed.trim().parse::<usize>().ok()?.checked_sub(1)?;
    (index < list.len()).then_some(index)
}

pub struct Choice<T> {
    pub label: String,
    pub detail: String,
    pub value: T,
}

impl<T> Choice<T> {
    pub fn new(label: &str, detail: &str, value: T) -> Self {
        Self {
            label: safe::line(label),
            detail: safe::line(detail),
            value,
        }
    }
}

/// A list with a selection, which typing may narrow.
pub struct Menu<T> {
    pub choices: Vec<Choice<T>>,
    pub query: String,
    /// The places in `choices` of those that match the query.
    matching: Vec<usize>,
    selected: usize,
}

impl<T> FromIterator<Choice<T>> for Menu<T> {
    fn from_iter<I: IntoIterator<Item = Choice<T>>>(choices: I) -> Self {
        let choices = Vec::from_iter(choices);
        Self {
            matching: (0..choices.len()).collect(),
            choices,
            query: String::new(),
            selected: 0,
        }
    }
}

impl<T> Menu<T> {
    /// Changes the query. A choice matches if it holds each of its words.
    pub fn edit(&mut self, change: impl FnOnce(&mut String)) {
        change(&mut self.query);
        let query = self.query.to_lowercase();
        let matches = |&index: &usize| {
            let Choice { label, detail, .. } = &self.choices[index];
            let text = format!("{label} {detail}").to_lowercase();
            query.split_whitespace().all(|word| text.contains(word))
        };
        self.matching = (0..self.choices.len()).filter(matches).collect();
        self.selected = 0;
    }

    pub fn selected(&self) -> Option<&T> {
        Some(&self.choices[*self.matching.get(self.selected)?].value)
    }

    pub fn pick(mut self) -> Option<T> {
        let index = *self.matching.get(self.selected)?;
        Some(self.choices.swap_remove(index).value)
    }

    /// Moves the selection, round the ends.
    pub fn step(&mut self, by: isize) {
        let count = self.matching.len().max(1) as isize;
        self.selected = (self.selected as isize + by).rem_euclid(count) as usize;
    }

    pub fn lines(&self, columns: usize, rows: usize) -> Vec<Line> {
        let first = (self.selected + 1).saturating_sub(rows);
        let choices = || self.matching.iter().map(|&index| &self.choices[index]);
        let widest = choices().map(|it| it.label.width()).max().unwrap_or(0);
        let detailed = choices().any(|choice| !choice.detail.is_empty());
        let room = widest.min(if detailed { columns * 3 / 5 } else { columns });
        let line = |(index, choice): (usize, &Choice<T>)| {
            let (mark, style) = if index == self.selected {
                ("› ", ACCENT.bold())
            } else {
                ("  ", PLAIN)
            };
            let mut spans = layout::row(choice.label.clone(), style, room).spans;
            if !choice.detail.is_empty() {
                let gap = " ".repeat(room + 2 - layout::width(&spans));
                spans.push(Span::styled(gap + &choice.detail, QUIET));
            }
            spans.insert(0, Span::styled(mark, style));
            layout::clip(spans, columns)
        };
        let mut lines = Vec::from_iter(choices().enumerate().skip(first).take(rows).map(line));
        if self.matching.len() > rows {
            let place = format!("  {} of {}", self.selected + 1, self.matching.len());
            lines.push(Span::styled(place, QUIET).into());
        }
        lines
    }
}
