# The names that help to tell what a step did, where its structure does not. A policy's `tools` adds to the first three.

# Tools and files whose result instructs the agent.
instructions: [agents.md, claude.md, gemini.md, skill.md, conventions.md, copilot-instructions.md, .cursorrules,
               .clinerules, .windsurfrules, '*.mdc', '*skill*', '*question*', 'ask*', '*ask_user*', '*user_input*',
               '*plan_mode*', '*planmode*', '*switch_mode*']
# Tools whose result cannot be fetched again. So is that of any call with a `prompt`.
reports: [task, agent, '*subagent*', '*sub_agent*', '*_agent', 'delegate*', new_task]
# Tools and shell programs that change no file.
read_only: ['read*', 'view*', 'open*', 'get*', 'list*', '*search*', '*grep*', 'glob*', 'find*', '*fetch*', 'show*',
            'look*', 'think*', 'calc*', 'scroll*', goto, cat, nl, head, tail, less, sed, awk, rg, ag, fd, ls, tree, wc,
            pwd, cd, echo, printf, which, type, sort, uniq, cut, tr, stat, file, du, diff, cmp, jq, date, env, export,
            'true', test, sleep, ps, xargs, od, for, do, done, if, then, else, fi, source, set, git status, git diff,
            git log, git show, git blame, git grep, git branch, git ls-files, git rev-parse, pip list, pip show]

# Programs that print a file.
printers: [cat, nl, head, tail, sed]
# Programs that run the script that they are given.
interpreters: ['python*', node, ruby, perl, php, bash, sh, zsh, tsx, deno]
# Words in front of the program.
launchers: [sudo, time, timeout, env, nohup, xargs, uv, run, npx, poetry, do, then, else]
# Programs that change only the files that they name. Any program that is not listed may change any file.
local_writers: [rm, rmdir, mv, cp, touch, mkdir, tee, chmod, ln, sed, truncate, curl, wget]
# Programs and scripts that leave the sources alone.
harmless: ['*test*', '*repro*', '*check*', '*verify*', '*debug*', '*demo*', '*example*', tox, jest, mypy, flake8, pylint,
           tsc, venv, virtualenv, ensurepip, setup.py,
           'pip*', conda, 'apt*', py_compile, git add, git commit, git push, git fetch, git config, go vet,
           go build, cargo build, kill, pkill, c-c, lsof, '*-build', psql, mysql, sqlite3]

# Argument names, by what they hold.
arguments:
  path: [path, file_path, filePath, filepath, file, filename, file_name, target_file, absolute_path, notebook_path]
  command: [command, cmd, script]
  content: [file_text, content, contents, text, code]
  old: [old_str, old_string, oldString, old_text, oldText, search, find]
  new: [new_str, new_string, newString, new_text, newText, replace]

# Keys of a result that say how the call went.
status_keys: [status, state, ok, success, succeeded, error, errors, reason, message, outcome, result, code, returncode,
              exit_code]
# How a result starts that says that the call failed or was refused, or that it worked.
failure: '\b(?:error|failed|failure|invalid|no replacement|no such file|not found|denied|declined|rejected|refused|cancell?ed|aborted|blocked|not allowed|could not|cannot|unable to|timed out|does ?n.?t want|was not|not been)\b|错误|失败|拒绝'
success: '\b(?:ok|done|success\w*|succeeded|created|updated|edited|applied|written|wrote|saved|replaced|modified|patched)\b|成功|已'
