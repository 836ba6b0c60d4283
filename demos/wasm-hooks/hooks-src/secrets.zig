//! Finds tokens and passwords in text.

const std = @import("std");
const hook = @import("hook.zig");
const Text = hook.Text;

pub const Config = hook.Config(struct { prefixes: []const Text = &.{} });

// A secret is six or more token characters after a prefix, which starts a word, or after a label.
const prefixes: []const Text = &.{ "sk-", "sk_live_", "ghp_", "github_pat_", "glpat-", "xoxb-", "AKIA", "AIza" };
const labels: []const Text = &.{ "PASSWORD=", "SECRET=", "TOKEN=", "KEY=", "Bearer " };
const min_secret = 6;

/// Returns the text without its secrets. Nothing is copied unless something is masked.
pub fn mask(text: Text, config: Config) !Text {
    var out: std.ArrayList(u8) = .empty;
    var done: usize = 0;
    for (text, 0..) |byte, at| {
        if (at < done) continue;
        const rest = text[at..];
        const starts_word = at == 0 or !std.ascii.isAlphanumeric(text[at - 1]);
        const token = if (starts_word) find(rest, prefixes) orelse find(rest, config.keys.prefixes) else null;
        const found = token orelse (if (std.ascii.isUpper(byte)) find(rest, labels) else null) orelse continue;
        const kept = if (token == null) found.marker else 0;
        try out.appendSlice(hook.memory, text[done .. at + kept]);
        try out.appendSlice(hook.memory, "[masked]");
        done = at + found.end;
    }
    if (done == 0) return text;
    try out.appendSlice(hook.memory, text[done..]);
    return out.items;
}

const Found = struct { marker: usize, end: usize };

/// Finds one of the markers at the start of the text, with a secret after it.
fn find(text: Text, markers: []const Text) ?Found {
    for (markers) |marker| {
        if (marker.len == 0 or marker[0] != text[0] or !std.mem.startsWith(u8, text, marker)) continue;
        var end = marker.len;
        while (end < text.len and isTokenCharacter(text[end])) end += 1;
        if (end - marker.len >= min_secret) return .{ .marker = marker.len, .end = end };
    }
    return null;
}

fn isTokenCharacter(byte: u8) bool {
    return std.ascii.isAlphanumeric(byte) or std.mem.findScalar(u8, "_+/-", byte) != null;
}
