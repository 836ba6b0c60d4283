//! preToolCall hook for bash: refuses force-pushes, sweeping deletions and forbidden commands.

const std = @import("std");
const hook = @import("hook.zig");
const mem = std.mem;
const Text = hook.Text;
const Words = []const Text;

const force_push = "Force-pushing is not allowed. Push a new commit or a new branch.";
const sweeping_rm = "This would delete a system, home or project folder. Name what is to go.";
const forbidden = "This command is forbidden here: ";
const uncertain = "What this line pushes or deletes is only known once it runs.";
const always_protected: Words = &.{ "", ".", "..", "~", "$HOME", "${HOME}", "/etc", "/home", "/usr", "/var" };

const Config = struct { forbidden: Words = &.{}, protected: Words = &.{} };
/// mm has parsed the line: `commands` has the words of every command in it.
const Event = struct { commands: []const Words, certain: bool, config: hook.Config(Config) = .{} };

pub export fn _start() void {
    hook.run(Event, decide);
}

fn decide(event: Event) !void {
    var risky = false;
    for (event.commands) |command| {
        if (try objection(command, event.config.keys)) |reason| return answer("deny", reason);
        risky = risky or isPush(command) or isRecursiveRm(command);
    }
    if (risky and !event.certain) try answer("ask", uncertain);
}

fn answer(action: Text, reason: Text) !void {
    try hook.reply(.{ .action = action, .reason = reason });
}

/// Returns why one command must not run, or null.
fn objection(command: Words, config: Config) !?Text {
    const args = command[1..];
    if (isPush(command) and (hasFlag(args, 'f', "--force") or anyStarts(args, "+") or anyStarts(args, "--mirror")))
        return force_push;
    if (isRecursiveRm(command)) for (args) |arg| {
        const folder = mem.trimEnd(u8, if (mem.startsWith(u8, arg, "./")) arg[2..] else arg, "/*");
        if (has(always_protected, folder) or has(config.protected, folder)) return sweeping_rm;
    };
    for (config.forbidden) |rule| {
        if (matches(command, rule)) return try mem.concat(hook.memory, u8, &.{ forbidden, rule });
    }
    return null;
}

fn isPush(command: Words) bool {
    return matches(command, "git push");
}

fn isRecursiveRm(command: Words) bool {
    return matches(command, "rm") and (hasFlag(command, 'r', "--recursive") or hasFlag(command, 'R', "-R"));
}

/// Whether the command runs the rule's program with all the rule's words, in any order.
fn matches(command: Words, rule: Text) bool {
    var words = mem.tokenizeScalar(u8, rule, ' ');
    if (!mem.eql(u8, command[0], words.next() orelse return false)) return false;
    while (words.next()) |word| if (!has(command[1..], word)) return false;
    return true;
}

/// Whether there is a short flag, alone or bundled, or its long form.
fn hasFlag(args: Words, letter: u8, long: Text) bool {
    for (args) |arg| {
        const is_short = mem.startsWith(u8, arg, "-") and !mem.startsWith(u8, arg, "--");
        if (is_short and mem.findScalar(u8, arg, letter) != null) return true;
    }
    return anyStarts(args, long);
}

fn anyStarts(words: Words, prefix: Text) bool {
    for (words) |word| if (mem.startsWith(u8, word, prefix)) return true;
    return false;
}

fn has(words: Words, wanted: Text) bool {
    for (words) |word| if (mem.eql(u8, word, wanted)) return true;
    return false;
}
