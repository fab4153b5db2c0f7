package text

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func FuzzAnyTextFitsTheAPIAndATerminal(f *testing.F) {
	for _, seed := range []string{"", "plain", "\x1b[2J\r\n", "\xff\xfe", "\u202eevil", strings.Repeat("é", 512), strings.Repeat("é", 513), strings.Repeat("\x00", 2000)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		got := Line(s)
		if len(got) > APILimit || !utf8.ValidString(got) || strings.ContainsFunc(got, func(r rune) bool { return !unicode.IsGraphic(r) }) || Line(got) != got {
			t.Errorf("%q became %q", s, got)
		}
		if plain := !strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsLetter(r) }); plain && len(s) <= APILimit && got != s {
			t.Errorf("%q was changed to %q", s, got)
		}
	})
}
