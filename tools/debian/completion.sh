# shellcheck shell=bash
# Bash completion. The words come from the program's own help, so they cannot go stale.
_millrace() {
    local word=${COMP_WORDS[COMP_CWORD]} words=''

    if ((COMP_CWORD == 1)); then
        words=$("$1" --help | awk '/^  [a-z]/ { print $1 }')
    elif [[ $word == -* ]]; then
        words=$("$1" "${COMP_WORDS[1]}" --help 2>/dev/null | grep -oE -- '--[a-z][a-z-]+' | sort -u)
    elif ((COMP_CWORD == 2)) && [[ ${COMP_WORDS[1]} == bench ]]; then
        words='produce fetch end-to-end'
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}
complete -o default -F _millrace millrace
