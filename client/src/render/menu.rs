//! Lists to choose from: pickers, completions and the search of the history.

use unicode_width::UnicodeWidthStr;

use super::{
    layout::{self, Break, Margin},
    safe,
    style::{ACCENT, BOLD, Line, PLAIN, QUIET, Span},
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

pub struct Menu<T> {
    choices: Vec<Choice<T>>,
    selected: usize,
}

impl<T> FromIterator<Choice<T>> for Menu<T> {
    fn from_iter<I: IntoIterator<Item = Choice<T>>>(choices: I) -> Self {
        Self {
            choices: choices.into_iter().collect(),
            selected: 0,
        }
    }
}

impl<T> Menu<T> {
    pub fn selected(&self) -> Option<&T> {
        self.choices.get(self.selected).map(|choice| &choice.value)
    }

    pub fn pick(self) -> Option<T> {
        Some(self.choices.into_iter().nth(self.selected)?.value)
    }

    /// Moves the selection, round the ends.
    pub fn step(&mut self, by: isize) {
        let count = self.choices.len().max(1) as isize;
        self.selected = (self.selected as isize + by).rem_euclid(count) as usize;
    }

    pub fn lines(&self, columns: usize, rows: usize) -> Vec<Line> {
        let first = (self.selected + 1).saturating_sub(rows);
        let widths = self.choices.iter().map(|choice| choice.label.width());
        let widest = widths.max().unwrap_or(0);
        let detailed = self.choices.iter().any(|choice| !choice.detail.is_empty());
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
        let shown = self.choices.iter().enumerate().skip(first).take(rows);
        let mut lines: Vec<_> = shown.map(line).collect();
        if self.choices.len() > rows {
            let place = format!("  {} of {}", self.selected + 1, self.choices.len());
            lines.push(Span::styled(place, QUIET).into());
        }
        lines
    }
}

/// A question with a list of answers, which typing narrows.
pub struct Picker<T> {
    pub title: String,
    pub choices: Vec<Choice<T>>,
    pub query: String,
    pub menu: Menu<usize>,
}

impl<T> Picker<T> {
    pub fn new(title: &str, choices: impl IntoIterator<Item = Choice<T>>) -> Self {
        let mut picker = Self {
            title: safe::line(title),
            choices: choices.into_iter().collect(),
            query: String::new(),
            menu: Menu::from_iter([]),
        };
        picker.edit(|_| ());
        picker
    }

    /// Changes the query. A choice stays if it holds each of its words.
    pub fn edit(&mut self, change: impl FnOnce(&mut String)) {
        change(&mut self.query);
        let query = self.query.to_lowercase();
        let matches = |choice: &Choice<T>| {
            let text = format!("{} {}", choice.label, choice.detail).to_lowercase();
            query.split_whitespace().all(|word| text.contains(word))
        };
        self.menu = (self.choices.iter().enumerate())
            .filter(|(_, choice)| matches(choice))
            .map(|(value, choice)| Choice {
                label: choice.label.clone(),
                detail: choice.detail.clone(),
                value,
            })
            .collect();
    }

    pub fn pick(mut self) -> Option<T> {
        Some(self.choices.swap_remove(*self.menu.selected()?).value)
    }

    pub fn heading(&self, columns: usize) -> Vec<Line> {
        Margin::default().text(&self.title, BOLD, columns, Break::Words)
    }
}
