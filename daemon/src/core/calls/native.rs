//! Joins the `tool_calls` deltas of a stream into calls.
//!
//! Servers leave out the id or the index, give every call index 0, or repeat the name.

use serde::de::IgnoredAny;

use super::draft::Draft;

/// A fragment continues one of this many latest calls, which keeps the work linear.
const INTERLEAVED: usize = 256;

/// One entry of a delta's `tool_calls`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fragment {
    pub index: Option<u32>,
    pub id: Option<String>,
    pub name: Option<String>,
    pub arguments: String,
}

#[derive(Default)]
pub(super) struct Native(Vec<(Option<u32>, Draft)>);

impl Native {
    pub fn push(&mut self, mut fragment: Fragment) {
        fragment.id.take_if(|id| id.is_empty());
        fragment.name.take_if(|name| name.is_empty());
        let at = self.continued_by(&fragment).unwrap_or_else(|| {
            self.0.push((fragment.index, Draft::default()));
            self.0.len() - 1
        });
        let draft = &mut self.0[at].1;
        draft.id = draft.id.take().or(fragment.id);
        draft.arguments += &fragment.arguments;
        if let Some(name) = fragment.name {
            draft.name = name;
        }
    }

    /// The latest call, and its place among all.
    pub fn latest(&self) -> Option<(usize, &Draft)> {
        Some((self.0.len().checked_sub(1)?, &self.0.last()?.1))
    }

    /// A call without a name cannot be answered, so it is left out.
    pub fn finish(self) -> Vec<Draft> {
        let drafts = self.0.into_iter().map(|(_, draft)| draft);
        drafts.filter(|draft| !draft.name.is_empty()).collect()
    }

    fn continued_by(&self, fragment: &Fragment) -> Option<usize> {
        let at_index = |index: &Option<u32>| fragment.index.is_none() || *index == fragment.index;
        let same_id = |draft: &Draft| fragment.id.is_some() && draft.id == fragment.id;
        let first = self.0.len().saturating_sub(INTERLEAVED);
        let calls = || self.0[first..].iter();
        let at = first
            + calls()
                .rposition(|(index, draft)| {
                    at_index(index) && (same_id(draft) || fragment.id.is_none())
                })
                .or_else(|| calls().rposition(|(index, _)| at_index(index)))?;
        let draft = &self.0[at].1;
        let (Some(name), false) = (&fragment.name, draft.name.is_empty()) else {
            return Some(at);
        };
        let begins_another = if *name != draft.name {
            true
        } else if same_id(draft) {
            fragment.arguments.starts_with('{') && is_whole(&draft.arguments)
        } else {
            fragment.id.is_some() || is_whole(&draft.arguments)
        };
        (!begins_another).then_some(at)
    }
}

fn is_whole(arguments: &str) -> bool {
    arguments.trim_end().ends_with('}') && serde_json::from_str::<IgnoredAny>(arguments).is_ok()
}
