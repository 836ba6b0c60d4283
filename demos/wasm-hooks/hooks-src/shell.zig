//! Splits a bash line into the simple commands that it would run, without running anything.

const std = @import("std");
const memory = @import("hook.zig").memory;
const t = @import("text.zig");
const Text = t.Text;

/// Stands for text that exists only once the line runs, such as $x or $(date).
pub const unknown = "\x00";
/// Stands for ~ and $HOME.
pub const home = "/home/user";
const max_depth = 24;

pub const Error = error{ Unreadable, OutOfMemory };

/// A program with its arguments, unquoted, and the text on its standard input.
pub const Command = struct { words: std.ArrayList(Text) = .empty, stdin: Text = unknown };

/// Returns every command of the line, those in substitutions and subshells included.
pub fn commandsOf(line: Text, depth: u8) Error![]*Command {
    var commands: std.ArrayList(*Command) = .empty;
    try readScript(line, &commands, depth);
    return commands.items;
}

/// Counts one more level of nesting.
pub fn deeper(depth: u8) Error!u8 {
    return if (depth < max_depth) depth + 1 else error.Unreadable;
}

fn readScript(script: Text, commands: *std.ArrayList(*Command), depth: u8) Error!void {
    var reader: Reader = .{ .rest = try std.mem.concat(memory, u8, &.{ script, "\n" }), .commands = commands };
    try reader.list("", depth);
}

fn variable(name: Text) Text {
    return if (t.is(name, "HOME")) home else if (t.is(name, "PWD")) "." else unknown;
}

const Word = struct { value: Text, written: Text };
const HereDocument = struct { owner: *Command, delimiter: Word, indented: bool };

const Reader = struct {
    rest: Text,
    commands: *std.ArrayList(*Command),
    /// Here-documents whose bodies start on the next line.
    awaited: std.ArrayList(HereDocument) = .empty,

    /// Reads commands up to `closer`, which is ")" or, for the end of the text, "".
    fn list(r: *Reader, closer: Text, outer: u8) Error!void {
        const depth = try deeper(outer);
        while (true) {
            const command = try memory.create(Command);
            command.* = .{};
            const end = while (true) {
                const op = try r.operator(depth) orelse {
                    try r.addWord(command, depth);
                    continue;
                };
                if (!t.hasAny(op, "<>")) break op;
                try r.redirect(op, command, depth);
            };
            if (command.words.items.len > 0) try r.commands.append(memory, command);
            if (t.is(end, closer)) return;
            if (end.len == 0 or t.is(end, ")")) return error.Unreadable;
            if (t.is(end, "((")) try r.arithmetic(depth);
            if (t.is(end, "(")) try r.list(")", depth);
            if (t.listed(end, ";; ;;& ;&")) try r.skipTo(") esac", depth);
        }
    }

    fn addWord(r: *Reader, command: *Command, depth: u8) Error!void {
        const w = try r.word(depth);
        if (std.mem.endsWith(u8, w.written, "=") and r.take("(")) return r.skipTo(")", depth);
        if (command.words.items.len == 0) {
            if (t.is(w.written, "case")) return r.skipTo(") esac", depth);
            if (t.is(w.written, "[[")) return r.skipTo("]]", depth);
            if (t.listed(w.written, "! { if then elif else while until do")) return;
        } else if (t.listed(w.written, "{ do") and t.listed(command.words.items[0], "function coproc time for select")) {
            return command.words.clearRetainingCapacity();
        }
        try command.words.append(memory, w.value);
    }

    /// Passes over an array, a case pattern or a test, where only substitutions run.
    fn skipTo(r: *Reader, ends: Text, depth: u8) Error!void {
        while (true) {
            const token = try r.operator(depth) orelse (try r.word(depth)).written;
            if (token.len == 0) return error.Unreadable;
            if (t.listed(token, ends)) return;
        }
    }

    /// Takes the next operator: "" at the end of the text, null before a word.
    fn operator(r: *Reader, depth: u8) Error!?Text {
        r.blanks();
        if (r.rest.len == 0) return "";
        const start = r.rest;
        if (!r.take("&")) r.rest = std.mem.trimStart(u8, r.rest, "0123456789");
        if (!t.starts(r.rest, "<(") and !t.starts(r.rest, ">(")) {
            if (r.takeAny("<<< <<- << <> <& <| < >> >& >| >")) |redirection| return redirection;
        }
        r.rest = start;
        const op = r.takeAny(";;& ;; ;& (( ; & | ( ) \n") orelse return null;
        if (t.is(op, "\n")) try r.hereDocuments(depth);
        return op;
    }

    fn blanks(r: *Reader) void {
        while (r.take(" ") or r.take("\t") or r.take("\\\n")) {}
        if (r.take("#")) _ = r.advance(t.before(r.rest, '\n').len);
    }

    fn redirect(r: *Reader, op: Text, command: *Command, depth: u8) Error!void {
        r.blanks();
        const target = try r.word(depth);
        if (target.written.len == 0) return error.Unreadable;
        if (t.is(op, "<<<")) {
            command.stdin = target.value;
        } else if (t.starts(op, "<<")) {
            try r.awaited.append(memory, .{ .owner = command, .delimiter = target, .indented = t.is(op, "<<-") });
        }
    }

    fn hereDocuments(r: *Reader, depth: u8) Error!void {
        for (r.awaited.items) |document| {
            var body: std.ArrayList(u8) = .empty;
            while (true) {
                const line = std.mem.trimStart(u8, try r.until('\n'), if (document.indented) "\t" else "");
                if (t.is(line, document.delimiter.value)) break;
                try body.appendSlice(memory, line);
                try body.append(memory, '\n');
            }
            var inner: Reader = .{ .rest = body.items, .commands = r.commands };
            const quoted = !t.is(document.delimiter.value, document.delimiter.written);
            document.owner.stdin = if (quoted) body.items else try inner.expand("", depth);
        }
        r.awaited.clearRetainingCapacity();
    }

    fn word(r: *Reader, depth: u8) Error!Word {
        const start = r.rest;
        var value: std.ArrayList(u8) = .empty;
        if (t.starts(r.rest, "~")) {
            const user = t.alphanumeric(r.rest[1..], "_");
            if (t.has("/ \t\n;&|()<>", r.rest[1 + user.len])) {
                _ = r.advance(1 + user.len);
                try value.appendSlice(memory, if (user.len == 0) home else "/home/");
                try value.appendSlice(memory, user);
            }
        }
        while (try r.wordPart(depth)) |part| try value.appendSlice(memory, part);
        return .{ .value = value.items, .written = start[0 .. start.len - r.rest.len] };
    }

    fn wordPart(r: *Reader, depth: u8) Error!?Text {
        if (r.plain(" \t\n;&|()<>'\"\\$`{")) |text| return text;
        if (r.take("'")) return try r.until('\'');
        if (r.take("\"") or r.take("$\"")) return try r.expand("\"", depth);
        if (r.take("$'")) return try r.unescape('\'', "'\"\\");
        if (r.take("\\")) return t.before(try r.next(), '\n');
        if (r.take("<(") or r.take(">(")) {
            try r.list(")", depth);
            return "/dev/fd/" ++ unknown;
        }
        if (!r.take("{")) return r.substitution("", depth);
        const choices = t.alphanumeric(r.rest, "_./*+~,-");
        if (!t.has(choices, ',') or !t.starts(r.rest[choices.len..], "}")) return "{";
        _ = r.advance(choices.len + 1);
        return unknown;
    }

    /// Takes text in which only `$`, backquotes and backslashes act, up to `closer`.
    fn expand(r: *Reader, closer: Text, outer: u8) Error!Text {
        const depth = try deeper(outer);
        var value: std.ArrayList(u8) = .empty;
        while (if (closer.len > 0) !r.take(closer) else r.rest.len > 0) {
            const part = r.plain("()'\"\\$`}") orelse try r.substitution(closer, depth) orelse try r.special(closer, depth);
            try value.appendSlice(memory, part);
        }
        return value.items;
    }

    fn special(r: *Reader, closer: Text, depth: u8) Error!Text {
        const start = r.rest;
        const char = try r.next();
        if (t.is(char, "\\")) {
            const escaped = try r.next();
            return if (t.hasAny(escaped, "$`\\\n") or t.is(escaped, closer)) t.before(escaped, '\n') else start[0..2];
        }
        if (t.hasAny(closer, "})") and t.hasAny(char, "'\"")) return r.expand(char, depth);
        if (t.is(closer, ")") and t.is(char, "(")) return r.expand(")", depth);
        return char;
    }

    fn substitution(r: *Reader, closer: Text, depth: u8) Error!?Text {
        if (r.take("$((")) {
            try r.arithmetic(depth);
        } else if (r.take("$(")) {
            try r.list(")", depth);
        } else if (r.take("`")) {
            const escapable = if (t.is(closer, "\"")) "$`\\\"" else "$`\\";
            try readScript(try r.unescape('`', escapable), r.commands, depth);
        } else if (r.take("${")) {
            return variable(t.before(try r.expand("}", depth), ':'));
        } else if (r.take("$")) {
            if (r.takeAny("0 1 2 3 4 5 6 7 8 9 @ * # ? $ ! -") != null) return unknown;
            const name = r.advance(t.alphanumeric(r.rest, "_").len);
            return if (name.len > 0) variable(name) else "$";
        } else return null;
        return unknown;
    }

    fn arithmetic(r: *Reader, depth: u8) Error!void {
        _ = try r.expand(")", depth);
        if (!r.take(")")) return error.Unreadable;
    }

    /// Takes the inside of backquotes or of $'…', each with its own escapes.
    fn unescape(r: *Reader, closer: u8, escapable: Text) Error!Text {
        var value: std.ArrayList(u8) = .empty;
        while (true) {
            const start = r.rest;
            var part = try r.next();
            if (part[0] == closer) return value.items;
            if (part[0] == '\\') {
                const char = try r.next();
                part = if (t.hasAny(char, escapable)) char else if (closer == '`') start[0..2] else switch (char[0]) {
                    'n' => "\n",
                    't' => "\t",
                    else => unknown,
                };
            }
            try value.appendSlice(memory, part);
        }
    }

    fn plain(r: *Reader, stops: Text) ?Text {
        const length = std.mem.findAny(u8, r.rest, stops) orelse r.rest.len;
        return if (length > 0) r.advance(length) else null;
    }

    fn until(r: *Reader, closer: u8) Error!Text {
        const text = r.advance(t.before(r.rest, closer).len);
        _ = try r.next();
        return text;
    }

    fn next(r: *Reader) Error!Text {
        return if (r.rest.len > 0) r.advance(1) else error.Unreadable;
    }

    /// Takes the first of the space-separated `choices` that comes next.
    fn takeAny(r: *Reader, choices: Text) ?Text {
        var each = std.mem.tokenizeScalar(u8, choices, ' ');
        while (each.next()) |choice| if (r.take(choice)) return choice;
        return null;
    }

    fn take(r: *Reader, expected: Text) bool {
        r.rest = std.mem.cutPrefix(u8, r.rest, expected) orelse return false;
        return true;
    }

    fn advance(r: *Reader, count: usize) Text {
        defer r.rest = r.rest[count..];
        return r.rest[0..count];
    }
};
