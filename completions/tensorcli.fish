# Made by: tensorcli completions fish
function __tensorcli_complete
    set -l program (commandline --current-process --tokenize | string replace -r '^~' $HOME)[1]
    set -l line (commandline --current-process --cut-at-cursor | string collect)
    $program __complete fish "$line" 2>/dev/null </dev/null
end
complete --command tensorcli --no-files --keep-order --arguments '(__tensorcli_complete)'
