//! Finds keys, tokens and passwords in text. Each pass takes linear time.

const std = @import("std");
const hook = @import("hook.zig");
const t = @import("text.zig");
const Text = t.Text;

pub const Config = hook.Config(struct { prefixes: []const Text = &.{} });

const masked = "[masked]";

/// Prefixes, what follows them besides letters and digits, and how many characters at least.
const Format = struct { prefixes: []const Text, extra: Text = "_-", least: u8, upper: bool = false };
const formats = [_]Format{
    .{ .prefixes = &.{"sk-"}, .least = 6 }, // OpenAI, Anthropic and others
    .{ .prefixes = &.{ "sk_live_", "sk_test_", "rk_live_", "rk_test_", "whsec_" }, .extra = "", .least = 16 }, // Stripe
    .{ .prefixes = &.{ "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_" }, .least = 20 }, // GitHub
    .{ .prefixes = &.{ "glpat-", "glrt-" }, .extra = "_-.", .least = 20 }, // GitLab
    .{ .prefixes = &.{ "AKIA", "ASIA" }, .upper = true, .least = 16 }, // AWS
    .{ .prefixes = &.{ "AIza", "GOCSPX-", "ya29." }, .extra = "_-.", .least = 24 }, // Google
    .{ .prefixes = &.{ "xoxb-", "xoxp-", "xoxa-", "xoxs-", "xapp-" }, .least = 10 }, // Slack
    .{ .prefixes = &.{ "npm_", "hf_", "gsk_", "xai-", "dop_v1_", "AGE-SECRET-KEY-" }, .extra = "", .least = 30 },
    .{ .prefixes = &.{ "pypi-", "SG.", "hvs.", "eyJ" }, .extra = "_-.", .least = 40 }, // PyPI, SendGrid, Vault, JSON Web Tokens
    .{ .prefixes = &.{ "Bearer ", "Authorization: Basic ", "hooks.slack.com/services/" }, .extra = "_-.+/=~", .least = 16 },
};
const min_team_token = 8;
const labels = [_]Text{ "password", "passwd", "secret", "token", "api_key", "api-key", "apikey", "access_key", "secret_key", "private_key" };
const min_value = 8;
const max_marker_name = 40;

/// Returns the text without its secrets.
pub fn mask(text: Text, config: Config) !Text {
    return urlPasswords(try labelled(try tokens(try privateKeys(text), config.keys.prefixes)));
}

/// A copy of `text` in the making. Nothing is copied unless something is hidden.
const Redaction = struct {
    text: Text,
    done: usize = 0,
    out: std.ArrayList(u8) = .empty,

    fn hide(r: *Redaction, start: usize, end: usize) !void {
        try r.out.appendSlice(hook.memory, r.text[r.done..start]);
        try r.out.appendSlice(hook.memory, masked);
        r.done = end;
    }

    fn finish(r: *Redaction) !Text {
        if (r.out.items.len == 0) return r.text;
        try r.out.appendSlice(hook.memory, r.text[r.done..]);
        return r.out.items;
    }
};

/// A key block that lacks a marker is masked to that end of the text.
fn privateKeys(text: Text) !Text {
    var r: Redaction = .{ .text = text };
    var begin: ?usize = null;
    var at: usize = 0;
    while (std.mem.findScalarPos(u8, text, at, '-')) |start| {
        at = start + 1;
        const opens = t.starts(text[start..], "-----BEGIN ");
        if (!opens and !t.starts(text[start..], "-----END ")) continue;
        const name_at = start + if (opens) "-----BEGIN ".len else "-----END ".len;
        const name = upperCase(text[name_at..], " ");
        if (name.len == 0 or name.len > max_marker_name or !t.starts(text[name_at + name.len ..], "-----")) continue;
        at = name_at + name.len + "-----".len;
        if (std.mem.findPosLinear(u8, name, 0, "PRIVATE KEY") == null) continue;
        if (!opens) try r.hide(begin orelse r.done, at);
        begin = if (opens) begin orelse start else null;
    }
    if (begin) |start| try r.hide(start, text.len);
    return r.finish();
}

/// Known formats at the start of a word, or after an escape such as \n.
fn tokens(text: Text, team_prefixes: []const Text) !Text {
    const all = formats ++ [_]Format{.{ .prefixes = team_prefixes, .least = min_team_token }};
    var r: Redaction = .{ .text = text };
    for (0..text.len) |at| {
        if (at < r.done) continue;
        const escaped = at >= 2 and text[at - 2] == '\\' and t.has("nrt", text[at - 1]);
        if (at > 0 and std.ascii.isAlphanumeric(text[at - 1]) and !escaped) continue;
        if (tokenLength(text[at..], &all)) |length| try r.hide(at, at + length);
    }
    return r.finish();
}

fn tokenLength(text: Text, all: []const Format) ?usize {
    for (all) |format| for (format.prefixes) |prefix| {
        if (prefix.len > 0 and prefix[0] != text[0] or !t.starts(text, prefix)) continue;
        const rest = text[prefix.len..];
        const body = if (format.upper) upperCase(rest, "") else t.alphanumeric(rest, format.extra);
        const length = std.mem.trimEnd(u8, body, ".").len;
        if (length >= format.least) return prefix.len + length;
    };
    return null;
}

/// The value of NAME=value, or of a setting if it has a digit and is not code.
fn labelled(text: Text) !Text {
    var r: Redaction = .{ .text = text };
    var at: usize = 0;
    while (std.mem.findAnyPos(u8, text, at, "=:")) |sign| {
        var head = std.mem.trimEnd(u8, text[at..sign], " ");
        if (head.len > 0 and t.has("\"'", head[head.len - 1])) head.len -= 1;
        const adjoins = at + head.len == sign;
        at = sign + 1;
        const label = for (labels) |name| {
            if (std.ascii.endsWithIgnoreCase(head, name)) break head[head.len - name.len ..];
        } else continue;

        var rest = std.mem.trimStart(u8, text[at..], " ");
        if (rest.len > 0 and t.has("\"'", rest[0])) rest = rest[1..];
        const value = t.visible(rest, "\"'`(){}[]<>,;\\");
        at = text.len - rest.len + value.len;
        const is_variable = adjoins and text[sign] == '=' and upperCase(label, "_-").len == label.len;
        const is_code = at < text.len and t.has("([", text[at]);
        const is_setting = !is_code and t.hasAny(value, "0123456789");
        if ((is_variable or is_setting) and value.len >= min_value and value[0] != '$') try r.hide(at - value.len, at);
    }
    return r.finish();
}

fn urlPasswords(text: Text) !Text {
    var r: Redaction = .{ .text = text };
    var at: usize = 0;
    while (std.mem.findScalarPos(u8, text, at, ':')) |colon| {
        at = colon + 1;
        if (!t.starts(text[at..], "//")) continue;
        const user_end = at + 2 + t.visible(text[at + 2 ..], "\"'/@:").len;
        if (!t.starts(text[user_end..], ":")) continue;
        const start = user_end + 1;
        const end = start + t.visible(text[start..], "\"'/@$").len;
        if (end > start and t.starts(text[end..], "@")) try r.hide(start, end);
    }
    return r.finish();
}

/// The longest start of `text` made of capitals, digits and the `extra` bytes.
fn upperCase(text: Text, extra: Text) Text {
    for (text, 0..) |byte, at| {
        if (!std.ascii.isUpper(byte) and !std.ascii.isDigit(byte) and !t.has(extra, byte)) return text[0..at];
    }
    return text;
}
