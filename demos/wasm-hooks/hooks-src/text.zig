//! Short names for common questions about strings.

const std = @import("std");

pub const Text = []const u8;

pub fn is(text: Text, other: Text) bool {
    return std.mem.eql(u8, text, other);
}

pub fn starts(text: Text, prefix: Text) bool {
    return std.mem.startsWith(u8, text, prefix);
}

pub fn has(text: Text, byte: u8) bool {
    return std.mem.findScalar(u8, text, byte) != null;
}

pub fn hasAny(text: Text, bytes: Text) bool {
    return std.mem.findAny(u8, text, bytes) != null;
}

pub fn among(text: Text, choices: []const Text) bool {
    for (choices) |choice| if (is(text, choice)) return true;
    return false;
}

/// Whether `text` is one of the space-separated `words`.
pub fn listed(text: Text, words: Text) bool {
    var each = std.mem.tokenizeScalar(u8, words, ' ');
    while (each.next()) |word| if (is(text, word)) return true;
    return false;
}

/// The text before the first `byte`, or all of it.
pub fn before(text: Text, byte: u8) Text {
    return text[0 .. std.mem.findScalar(u8, text, byte) orelse text.len];
}

/// The longest start of `text` made of letters, digits and the `extra` bytes.
pub fn alphanumeric(text: Text, extra: Text) Text {
    for (text, 0..) |byte, at| if (!std.ascii.isAlphanumeric(byte) and !has(extra, byte)) return text[0..at];
    return text;
}

/// The longest start of `text` without blanks, control characters and the `stops`.
pub fn visible(text: Text, stops: Text) Text {
    for (text, 0..) |byte, at| if (byte <= ' ' or has(stops, byte)) return text[0..at];
    return text;
}
