package cli

import (
	"strings"
	"text/template"

	"github.com/alecthomas/kong"
)

type completionCommand struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
}

func (completionCommand) Help() string {
	return `Examples:

	source <(culvert completion bash)
	source <(culvert completion zsh)
	culvert completion fish | source`
}

func (c *completionCommand) Run(command *kong.Context, console *Console) error {
	return completions.ExecuteTemplate(console.Out, c.Shell, command.Model)
}

var completions = template.Must(template.New("").Funcs(template.FuncMap{
	"join":  strings.Join,
	"quote": strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace,
}).Parse(`
{{- define "bash" -}}
_culvert() {
	local word=${COMP_WORDS[COMP_CWORD]} choices=
	if [ "$COMP_CWORD" -eq 1 ]; then
		choices="{{range .Children}}{{.Name}} {{end}}--help --version"
	else
		case "${COMP_WORDS[1]} ${COMP_WORDS[COMP_CWORD - 1]} $word" in
{{- range $command := .Children}}
{{- range .Flags}}{{if .Enum}}
		"{{$command.Name}} --{{.Name}} "*) choices="{{join .EnumSlice " "}}" ;;
{{- end}}{{end}}
		"{{.Name}} "*" -"*) choices="{{range .Flags}}--{{.Name}} {{end}}--help" ;;
{{- range .Positional}}{{if .Enum}}
		"{{$command.Name}} "*) choices="{{join .EnumSlice " "}}" ;;
{{- end}}{{end}}
{{- end}}
		esac
	fi
	COMPREPLY=($(compgen -W "$choices" -- "$word"))
}
complete -o default -F _culvert culvert
{{end}}

{{- define "zsh" -}}
autoload -Uz compinit bashcompinit
(( $+functions[compdef] )) || compinit
bashcompinit
{{template "bash" .}}
{{- end}}

{{- define "fish" -}}
{{range $command := .Children -}}
complete -c culvert -n __fish_use_subcommand -f -a {{.Name}} -d '{{quote .Help}}'
{{range .Flags -}}
complete -c culvert -n '__fish_seen_subcommand_from {{$command.Name}}' -l {{.Name}}
{{- if .Enum}} -x -a '{{join .EnumSlice " "}}'{{else if not .IsBool}} -r{{end}} -d '{{quote .Help}}'
{{end}}{{end}}
{{- end}}`))
