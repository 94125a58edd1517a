//! How each family of models writes calls and reasoning. `markup.rs` reads all of them.
//!
//! A pattern is a row of pieces, and white space may stand before each. `?` marks a piece that may
//! be missing. `NAME` is an offered tool, `KEY` an argument's name, and `ID` any word or none.

use std::sync::LazyLock;

/// A call is a `head`, its content, and any of the `closers`.
pub(super) struct Format {
    /// With `NAME` in it, that tool's arguments follow. Without, calls that name their tools do.
    pub head: &'static str,
    /// Set if each argument has tags of its own. Otherwise the arguments are one literal.
    pub argument: Option<Argument>,
    pub closers: &'static str,
}

pub(super) struct Argument {
    pub open: &'static str,
    pub close: &'static str,
    pub layout: Layout,
}

/// What a format adds to a value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Layout {
    Nothing,
    /// One line break on each side.
    OwnLines,
    /// `<![CDATA[…]]>`, where the value needs it.
    Cdata,
    /// The members of lists and objects have the same tags as arguments.
    Nested,
}

const fn literal(head: &'static str, closers: &'static str) -> Format {
    Format {
        head,
        argument: None,
        closers,
    }
}

const fn tagged(
    head: &'static str,
    [open, close]: [&'static str; 2],
    layout: Layout,
    closers: &'static str,
) -> Format {
    let argument = Some(Argument {
        open,
        close,
        layout,
    });
    Format {
        head,
        argument,
        closers,
    }
}

#[rustfmt::skip]
pub(super) const FORMATS: &[Format] = &[
    // Hermes, Qwen, SmolLM3, Granite 4
    literal("?<tool_calls> <tool_call>", "</tool_call>"),
    // Apriel, MiniMax M1
    literal("<tool_calls>", "</tool_calls>"),
    // Nemotron Nano 2
    literal("<TOOLCALL>", "</TOOLCALL>"),
    // Mistral Nemo
    literal("[TOOL_CALLS]", ""),
    // Mistral Small, Ministral, Devstral
    literal("[TOOL_CALLS] NAME ?[CALL_ID] ID ?[ARGS]", ""),
    // Llama 3
    literal("<|python_tag|>", "<|eom_id|> <|eot_id|>"),
    // Granite 3
    literal("<|tool_call|>", ""),
    // Command R7B, Command A
    literal("<|START_ACTION|>", "<|END_ACTION|>"),
    // Command R+
    literal("Action:", ""),
    // Apertus
    literal("<|tools_prefix|>", "<|tools_suffix|>"),
    // GigaChat 3.1 and 3
    literal("<|function_call|>", ""),
    literal("?<|message_sep|> function call<|role_sep|>", ""),
    // FireFunction
    literal("functools", ""),
    // Functionary 3.2
    literal(">>> NAME", ""),
    // LFM
    literal("<|tool_call_start|>", "<|tool_call_end|>"),
    // Gemma 4
    literal("<|tool_call> call: NAME", "<tool_call|> <|tool_response>"),
    // Harmony, with the recipient after the channel or before it
    literal("?<|start|>assistant <|channel|> ID to= NAME ?<|constrain|> ID <|message|>", "<|call|>"),
    literal("?<|start|>assistant to= NAME ?<|channel|> ID ?<|constrain|> ID <|message|>", ""),
    // Kimi K2
    literal(
        "?<|tool_calls_section_begin|> <|tool_call_begin|> NAME ?: ID <|tool_call_argument_begin|>",
        "<|tool_call_end|> <|tool_calls_section_end|>",
    ),
    // DeepSeek R1 and V3.1
    literal(
        "?<｜tool▁calls▁begin｜> <｜tool▁call▁begin｜> ?function<｜tool▁sep｜> NAME ?<｜tool▁sep｜>",
        "<｜tool▁call▁end｜> <｜tool▁calls▁end｜>",
    ),
    // Solar Open
    literal(
        "?<|begin|>assistant ?<|tool_calls|> <|tool_call:begin|> ID <|tool_call:name|> NAME <|tool_call:args|>",
        "<|tool_call:end|> <|calls|>",
    ),
    // Qwen3 Coder and 3.5, Nemotron 3, StepFun, Seed, Functionary 3.1
    tagged(
        "?<tool_call> ?<seed:tool_call> <function= NAME >",
        ["<parameter= KEY >", "</parameter>"],
        Layout::OwnLines,
        "</function> </tool_call> </seed:tool_call>",
    ),
    // GLM, Laguna
    tagged(
        "?<tool_calls> <tool_call> NAME ?<tool_sep>",
        ["<arg_key> KEY </arg_key> <arg_value>", "</arg_value>"],
        Layout::Nothing,
        "</tool_call>",
    ),
    // Hunyuan 3
    tagged(
        "?<tool_calls:opensource> <tool_call:opensource> NAME <tool_sep:opensource>",
        ["<arg_key:opensource> KEY </arg_key:opensource> <arg_value:opensource>", "</arg_value:opensource>"],
        Layout::Nothing,
        "</tool_call:opensource> </tool_calls:opensource>",
    ),
    // MiniMax M2
    tagged(
        "?<minimax:tool_call> <invoke name=\" NAME \">",
        ["<parameter name=\" KEY \">", "</parameter>"],
        Layout::Nothing,
        "</invoke> </minimax:tool_call>",
    ),
    // MiniMax M3
    tagged(
        "?]<]minimax[>[<tool_call> ]<]minimax[>[<invoke name=\" NAME \">",
        ["]<]minimax[>[< KEY >", "]<]minimax[>[</ KEY >"],
        Layout::Nested,
        "]<]minimax[>[</invoke> ]<]minimax[>[</tool_call>",
    ),
    // DeepSeek V3.2 and V4
    tagged(
        "?<｜DSML｜function_calls> ?<｜DSML｜tool_calls> <｜DSML｜invoke name=\" NAME \">",
        ["<｜DSML｜parameter name=\" KEY \" ?string=\"true\" ?string=\"false\" >", "</｜DSML｜parameter>"],
        Layout::Nothing,
        "</｜DSML｜invoke> </｜DSML｜function_calls> </｜DSML｜tool_calls>",
    ),
    // Kimi K3
    tagged(
        "?<|open|>tools<|sep|> <|open|>call tool=\" NAME \" ?index=\" ID ?\" <|sep|>",
        ["<|open|>argument key=\" KEY \" ?type=\" ID ?\" <|sep|>", "<|close|>argument<|sep|>"],
        Layout::Nothing,
        "<|close|>call<|sep|> <|close|>tools<|sep|> <|close|>message<|sep|>",
    ),
    // Muse, with its recipient and without
    tagged(
        "?<|start|>assistant to= ID <|message|> <atem:function_calls> <atem:invoke name=\" NAME \">",
        MUSE, Layout::Nothing, MUSE_CLOSERS,
    ),
    tagged("?<atem:function_calls> <atem:invoke name=\" NAME \">", MUSE, Layout::Nothing, MUSE_CLOSERS),
    // MiniCPM 5
    tagged("<function name=\" NAME \">", ["<param name=\" KEY \">", "</param>"], Layout::Cdata, "</function>"),
];

const MUSE: [&str; 2] = ["<atem:parameter name=\" KEY \">", "</atem:parameter>"];
const MUSE_CLOSERS: &str = "</atem:invoke> </atem:function_calls> <|eom|> <|eot|>";

/// The pattern that opens reasoning at the start of a reply, and the tag that ends it.
#[rustfmt::skip]
pub(super) const THOUGHTS: &[(&str, &str)] = &[
    ("<think>", "</think>"),
    ("<seed:think>", "</seed:think>"),
    ("<mm:think>", "</mm:think>"),
    ("<think:opensource>", "</think:opensource>"),
    ("[THINK]", "[/THINK]"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|inner_prefix|>", "<|inner_suffix|>"),
    ("<|channel>thought", "<channel|>"),
    ("<|open|>think<|sep|>", "<|close|>think<|sep|>"),
    ("?<|start|>assistant <|channel|>analysis<|message|>", "<|end|>"),
    ("?<|start|>assistant to=self<|message|>", "<|eom|>"),
    ("<|think|>", "<|end|>"),
    ("Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]"),
];

/// Likewise for what some models put around the answer itself.
#[rustfmt::skip]
pub(super) const FRAMES: &[(&str, &str)] = &[
    ("?<|start|>assistant <|channel|>final<|message|>", "<|return|>"),
    ("?<|start|>assistant <|channel|>commentary<|message|>", "<|end|>"),
    ("?<|start|>assistant to=user<|message|>", "<|eot|>"),
    ("?<|begin|>assistant <|content|>", "<|end|>"),
    ("<|START_RESPONSE|>", "<|END_RESPONSE|>"),
    ("<|START_TEXT|>", "<|END_TEXT|>"),
    ("<|open|>response<|sep|>", "<|close|>response<|sep|>"),
];

/// What a call can begin with. One that is a word counts only at the start of a line.
pub(super) static OPENERS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let leading = |format: &Format| {
        let optional = format.head.split(' ').take_while(|it| it.starts_with('?'));
        let pieces = format.head.split(' ').take(optional.count() + 1);
        pieces.map(|piece| piece.trim_start_matches('?'))
    };
    FORMATS.iter().flat_map(leading).collect()
});

/// These may follow a call. Models often leave them out, or write one that nothing opened.
pub(super) static CLOSERS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let closers = FORMATS.iter().map(|format| format.closers);
    closers.flat_map(str::split_whitespace).collect()
});

/// The ends of reasoning that mean nothing else, for a template that has opened it in the prompt.
pub(super) static THOUGHT_ENDS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let ends = THOUGHTS.iter().map(|&(_, end)| end);
    ends.filter(|end| !matches!(*end, "<|end|>" | "<|eom|>"))
        .collect()
});

/// The characters with which markup can begin in the middle of a line.
pub(super) const MARKS: [char; 4] = ['<', '>', '[', ']'];
