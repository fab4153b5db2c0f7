// Package text makes outside text safe to store and to show.
package text

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// APILimit is the most bytes that a VolumeAttachment's error or an Event's note may have.
const APILimit = 1024

const ellipsis = "..."

// Clean returns s as one line of valid UTF-8 of at most limit bytes. Characters that
// a terminal would act on, or not show, are written as escapes.
func Clean(s string, limit int) string {
	var out strings.Builder
	fits := 0 // the longest prefix that leaves room for the ellipsis
	for _, r := range s {
		switch {
		case unicode.IsSpace(r):
			out.WriteByte(' ')
		case unicode.IsGraphic(r) || r == utf8.RuneError:
			out.WriteRune(r)
		default:
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
		if out.Len() > limit {
			return out.String()[:fits] + ellipsis
		}
		if out.Len() <= limit-len(ellipsis) {
			fits = out.Len()
		}
	}
	return out.String()
}

// Line is Clean at the API's limit.
func Line(s string) string { return Clean(s, APILimit) }

// List joins the first few items and counts the rest.
func List(items []string, most int) string {
	if len(items) <= most {
		return strings.Join(items, ", ")
	}
	return strings.Join(items[:most], ", ") + " and " + strconv.Itoa(len(items)-most) + " more"
}
