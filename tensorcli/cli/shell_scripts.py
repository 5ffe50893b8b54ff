"""The scripts that make Tab complete in each shell.

A script only passes on the command line up to the cursor, so it does not age when commands change.
"""

# The command that the completion scripts call. It is listed nowhere.
COMPLETE = "__complete"


SCRIPTS = {
    "bash": rf"""# Made by: tensorcli completions bash
_tensorcli() {{
    local line
    COMPREPLY=()
    while IFS= read -r line; do
        COMPREPLY+=("$line")
    done < <("${{1/#\~/$HOME}}" {COMPLETE} bash "${{COMP_LINE:0:COMP_POINT}}" "$2" 2>/dev/null </dev/null)
}}
complete -o nospace -F _tensorcli tensorcli
""",
    "zsh": rf"""#compdef tensorcli
# Made by: tensorcli completions zsh
_tensorcli() {{
    local line="${{words[1,CURRENT-1]}} $QIPREFIX$PREFIX"
    local -a found finished unfinished
    found=(${{(f)"$(${{~${{(Q)words[1]}}}} {COMPLETE} zsh "$line" 2>/dev/null </dev/null)"}})
    finished=(${{${{(M)found:#.*}}#.}})
    unfinished=(${{${{(M)found:#+*}}#+}})
    compset -P '*[/:=]'
    _describe tensorcli finished -- unfinished -S ''
}}
if [[ $funcstack[1] == _tensorcli ]]; then
    _tensorcli "$@"
else
    compdef _tensorcli tensorcli
fi
""",
    "fish": rf"""# Made by: tensorcli completions fish
function __tensorcli_complete
    set -l program (commandline --current-process --tokenize | string replace -r '^~' $HOME)[1]
    set -l line (commandline --current-process --cut-at-cursor | string collect)
    $program {COMPLETE} fish "$line" 2>/dev/null </dev/null
end
complete --command tensorcli --no-files --keep-order --arguments '(__tensorcli_complete)'
""",
}
