//! preToolCall hook for bash: refuses force-pushes, sweeping deletions and forbidden commands.

const std = @import("std");
const hook = @import("hook.zig");
const shell = @import("shell.zig");
const t = @import("text.zig");
const Text = t.Text;
const Words = []const Text;
const memory = hook.memory;

const force_push = "Force-pushing is not allowed. Push a new commit or a new branch.";
const sweeping_rm = "This would delete a system, home or project folder. Name what is to go.";
const forbidden = "This command is forbidden here: ";
const unreadable = "The guard cannot read this line. Close its quotes and brackets, or simplify it.";
const uncertain = "What this line does is only known once it runs.";

/// Programs that run their arguments, each with its options that take a value.
const wrappers = [_][2]Text{
    .{ "builtin", "" },
    .{ "busybox", "" },
    .{ "command", "" },
    .{ "coproc", "" },
    .{ "doas", "-u -C" },
    .{ "env", "-u -C --unset --chdir" },
    .{ "exec", "-a" },
    .{ "flock", "-w -E --timeout" },
    .{ "ionice", "-c -n --class --classdata" },
    .{ "nice", "-n --adjustment" },
    .{ "nohup", "" },
    .{ "setsid", "" },
    .{ "stdbuf", "-i -o -e" },
    .{ "sudo", "-u -g -p -C -D -R -T -U -r -t --user --group --prompt --chdir" },
    .{ "time", "-f -o --format --output" },
    .{ "timeout", "-k -s --kill-after --signal" },
    .{ "watch", "-n --interval" },
    .{ "xargs", "-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs" },
};
const shells = "sh bash dash ash ksh zsh source .";
const always_protected = [_]Text{ ".", "/bin", "/boot", "/dev", "/etc", "/home", "/lib", "/lib64", "/opt", "/root", "/sbin", "/srv", "/usr", "/var", "/Users" };
const protected_parents = "/home /Users /usr";
const max_path = 4096;

const Event = struct {
    cwd: Text,
    tool: struct { input: struct { command: Text } },
    config: hook.Config(struct { forbidden: Words = &.{}, protected: Words = &.{} }) = .{},
};
const Error = shell.Error || error{ Denied, EmptyForbiddenRule };

pub export fn _start() void {
    hook.run(Event, decide);
}

fn decide(event: Event) !void {
    const protected = try std.mem.concat(memory, Text, &.{ &always_protected, event.config.keys.protected });
    for (protected) |*path| path.* = try resolve(event.cwd, path.*);
    var guard: Guard = .{ .start = event.cwd, .folder = event.cwd, .rules = event.config.keys.forbidden, .protected = protected };
    guard.checkLine(event.tool.input.command, 0) catch |err| return switch (err) {
        error.Denied => answer("deny", guard.reason),
        error.Unreadable => answer("deny", unreadable),
        else => err,
    };
    if (guard.uncertain) try answer("ask", uncertain);
}

fn answer(action: Text, reason: Text) !void {
    try hook.reply(.{ .action = action, .reason = reason });
}

/// Splits leading options from the rest. `-ab` gives `-a` and `-b`; values are dropped.
fn splitOptions(args: Words, valued: Text) !struct { Words, Words } {
    var options: std.ArrayList(Text) = .empty;
    var at: usize = 0;
    while (at < args.len and t.starts(args[at], "-")) {
        const arg = args[at];
        at += 1;
        if (t.is(arg, "--")) break;
        if (t.starts(arg, "--")) {
            try options.append(memory, arg);
            if (t.listed(arg, valued)) at += 1;
        } else for (arg[1..], 2..) |letter, position| {
            const name = try memory.dupe(u8, &.{ '-', letter });
            try options.append(memory, name);
            if (!t.listed(name, valued)) continue;
            if (position == arg.len) at += 1;
            break;
        }
    }
    return .{ options.items, args[@min(at, args.len)..] };
}

/// Whether any word is one of the short options, or the long one, even abbreviated.
fn hasOption(args: Words, letters: Text, long: Text) bool {
    for (args) |arg| {
        if (t.is(arg, "--")) break;
        if (t.starts(arg, "--")) {
            if (t.starts(long, t.before(arg, '='))) return true;
            // What follows the o of `git push -o` is a value.
        } else if (t.starts(arg, "-") and t.hasAny(t.before(arg, 'o'), letters)) return true;
    }
    return false;
}

/// Makes a path absolute by its text alone. The root is "".
fn resolve(folder: Text, path: Text) !Text {
    return std.mem.trimEnd(u8, try std.fs.path.resolvePosix(memory, &.{ "/", folder, path }), "/");
}

fn splitPath(path: Text) struct { Text, Text } {
    return std.mem.cutScalarLast(u8, path, '/') orelse .{ "", path };
}

fn first(words: Words) Text {
    return if (words.len > 0) words[0] else "";
}

fn isAssignment(word: Text) bool {
    return t.has(t.before(word, '/'), '=') and (std.ascii.isAlphabetic(word[0]) or word[0] == '_');
}

/// Judges the commands of one line, in order.
const Guard = struct {
    start: Text,
    folder: Text,
    rules: Words,
    protected: Words,
    uncertain: bool = false,
    reason: Text = "",

    fn checkLine(g: *Guard, line: Text, depth: u8) Error!void {
        for (try shell.commandsOf(line, depth)) |each| try g.command(each.words.items, each.stdin, depth);
    }

    fn deny(g: *Guard, reason: Text) Error {
        g.reason = reason;
        return error.Denied;
    }

    fn doubt(g: *Guard) void {
        g.uncertain = true;
    }

    fn command(g: *Guard, words: Words, stdin: Text, outer: u8) Error!void {
        const depth = try shell.deeper(outer);
        const start = for (words, 0..) |word, at| {
            if (!isAssignment(word)) break at;
        } else return;
        _, const program = splitPath(words[start]);
        const args = words[start + 1 ..];
        for (g.rules) |rule| {
            var required = std.mem.tokenizeScalar(u8, rule, ' ');
            if (!t.is(program, required.next() orelse return error.EmptyForbiddenRule)) continue;
            while (required.next()) |word| {
                if (!t.among(word, args)) break;
            } else return g.deny(try std.mem.concat(memory, u8, &.{ forbidden, rule }));
        }
        if (t.hasAny(program, shell.unknown ++ "*?]{")) return g.doubt();
        for (wrappers) |entry| if (t.is(program, entry[0])) return g.wrapper(program, entry[1], args, stdin, depth);
        if (t.listed(program, shells)) return g.subshell(args, stdin, depth);
        if (t.is(program, "eval")) return g.checkLine(try std.mem.join(memory, " ", (try splitOptions(args, ""))[1]), depth);
        if (t.is(program, "trap")) return g.checkLine(first((try splitOptions(args, ""))[1]), depth);
        if (t.is(program, "su")) return g.su(args, depth);
        if (t.is(program, "find")) return g.find(args, depth);
        if (t.listed(program, "cd pushd popd")) return g.cd(program, args);
        if (t.is(program, "git")) return g.git(args);
        if (t.is(program, "rm")) return g.rm(args);
    }

    fn wrapper(g: *Guard, program: Text, valued: Text, args: Words, stdin: Text, depth: u8) Error!void {
        const options, var rest = try splitOptions(args, valued);
        if (t.listed(program, "timeout flock") and rest.len > 0) rest = rest[1..]; // The duration, or the lock file.
        if (t.is(program, "command") and t.among("-v", options)) return;
        if (t.is(program, "env") and hasOption(options, "S", "--split-string")) return g.doubt();
        if (t.is(program, "watch")) return g.checkLine(try std.mem.join(memory, " ", rest), depth);
        if (t.is(program, "flock") and t.is(first(rest), "-c")) return g.subshell(rest, stdin, depth);
        return g.command(rest, stdin, depth);
    }

    fn subshell(g: *Guard, written: Words, stdin: Text, depth: u8) Error!void {
        const args = try memory.dupe(Text, written);
        for (args) |*arg| {
            if (t.starts(arg.*, "+")) arg.* = try std.mem.concat(memory, u8, &.{ "-", arg.*[1..] });
        }
        const options, const rest = try splitOptions(args, "-o -O --rcfile --init-file");
        if (t.among("-c", options)) return g.checkLine(first(rest), depth);
        if (t.starts(first(rest), "/dev/")) return g.doubt();
        if (t.among("-s", options) or rest.len == 0 and !t.among("--version", options)) return g.checkLine(stdin, depth);
    }

    fn su(g: *Guard, args: Words, depth: u8) Error!void {
        for (args, 1..) |arg, after| {
            if (after < args.len and t.listed(arg, "-c -lc --command")) return g.checkLine(args[after], depth);
        }
        g.doubt();
    }

    fn find(g: *Guard, args: Words, depth: u8) Error!void {
        var start: ?usize = null;
        for (args, 0..) |arg, at| {
            if (start == null and t.listed(arg, "-exec -execdir -ok -okdir")) {
                start = at + 1;
            } else if (start != null and t.listed(arg, "; +")) {
                try g.command(args[start.?..at], shell.unknown, depth);
                start = null;
            }
        }
    }

    fn cd(g: *Guard, program: Text, args: Words) Error!void {
        _, const rest = try splitOptions(args, "");
        const goes_back = t.is(program, "popd") or args.len == 1 and t.is(args[0], "-");
        g.folder = if (goes_back) g.start else try resolve(g.folder, if (rest.len > 0) rest[0] else shell.home);
        if (g.folder.len > max_path) return error.Unreadable;
    }

    fn git(g: *Guard, args: Words) Error!void {
        _, const rest = try splitOptions(args, "-C -c --git-dir --work-tree --namespace --config-env");
        // A setting can rename a push, or make it a forced one.
        for (args[0 .. args.len - rest.len]) |arg| if (t.starts(arg, "alias.") or t.starts(arg, "remote.")) g.doubt();
        if (t.hasAny(first(rest), shell.unknown)) g.doubt();
        if (!t.is(first(rest), "push")) return;
        if (hasOption(rest, "f", "--mirror")) return g.deny(force_push);
        for (rest) |arg| {
            if (t.starts(arg, "+") or t.starts(arg, "--force") and !t.is(arg, "--force-if-includes")) return g.deny(force_push);
            if (t.starts(std.mem.trimStart(u8, arg, "-"), shell.unknown)) g.doubt();
        }
    }

    fn rm(g: *Guard, args: Words) Error!void {
        if (!hasOption(args, "rR", "--recursive")) return;
        for (args) |arg| {
            if (arg.len > 0 and try g.isProtected(arg)) return g.deny(sweeping_rm);
            // "$dir"/* is /* when dir is not set.
            const if_empty = try std.mem.replaceOwned(u8, memory, arg, shell.unknown, "");
            if (t.starts(if_empty, "/") and try g.isProtected(if_empty)) g.doubt();
        }
    }

    fn isProtected(g: *Guard, path: Text) Error!bool {
        var target = try resolve(g.folder, path);
        const parent, const name = splitPath(target);
        if (t.listed(name, "* ** .*")) target = parent;
        for (g.protected) |kept| {
            if (t.starts(kept, target) and (kept.len == target.len or kept[target.len] == '/')) return true;
        }
        return t.listed(splitPath(target)[0], protected_parents);
    }
};
