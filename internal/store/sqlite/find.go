package sqlite

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/tidewire/tidewire/internal/store/sqlstore"
)

// state is all that a search needs. One transaction writes at a time, so ids commit in order and leave no gaps.
type state struct {
	// High is the highest id seen, and Witness is a digest of the row that had it.
	High    int64
	Witness string
	// Inode tells the file from another that is put in its place.
	Inode uint64
}

// decode gives the zero state, which no file continues, for that of a new log.
func decode(saved []byte) (s state) {
	_ = json.Unmarshal(saved, &s)
	return s
}

// errReplaced makes the search be repeated: connections open lazily, so it may have read either file.
var errReplaced = errors.New("the file was replaced while it was being read")

func (d *dialect) Find(ctx context.Context, search sqlstore.Search) (found sqlstore.Found, err error) {
	if search.Thorough {
		d.messages.emptyQuietWAL()
	}
	for err = errReplaced; errors.Is(err, errReplaced); {
		err = d.messages.use(func(db *opened) (err error) {
			found, err = d.find(ctx, db, search)
			if now, _ := os.Stat(d.path); !os.SameFile(now, db.info) {
				return errReplaced
			}
			return err
		})
	}
	return found, err
}

func (d *dialect) find(ctx context.Context, db *opened, search sqlstore.Search) (found sqlstore.Found, err error) {
	saved := decode(search.State)
	next := saved
	if next.Inode = inode(db.info); next.Inode == saved.Inode {
		found.Rows, err = sqlstore.Collect(ctx, db, `select id, channel, coalesce(octet_length(payload), 0) from `+d.quoted+` where id > ? order by id limit ?`,
			[]any{saved.High, search.Most}, func(row *sqlstore.Row) []any { return []any{&row.ID, &row.Channel, &row.Size} })
		if err != nil || len(found.Rows) == 0 && !search.Thorough {
			return sqlstore.Found{State: search.State}, err
		}
	}
	if n := len(found.Rows); n > 0 {
		next.High, found.More = found.Rows[n-1].ID, n == search.Most
	}
	// This comes after the rows, so that it catches a table that was replaced just before they were read.
	now, err := d.readNumbering(ctx, db, saved.High, next.High)
	switch {
	case err != nil:
		return found, err
	case next.Inode != saved.Inode || !now.continues(saved):
		found = sqlstore.Found{Afresh: true, OldRows: now.drawn}
		next.High, next.Witness = now.drawn, digest(now.atDrawn)
	case len(found.Rows) > 0:
		next.Witness = digest(now.atNext)
	}
	found.State, err = json.Marshal(next)
	return found, err
}

func inode(file os.FileInfo) uint64 { return file.Sys().(*syscall.Stat_t).Ino }

// numbering is one snapshot of the last id handed out, and of some rows' witnesses. Those of absent rows are nil.
type numbering struct {
	drawn                    int64
	atDrawn, atSaved, atNext []byte
}

func (d *dialect) readNumbering(ctx context.Context, db sqlstore.Querier, saved, next int64) (n numbering, err error) {
	witness := `(select concat(created_at, hex(channel), octet_length(payload), hex(substr(payload, 1, 256))) from ` + d.quoted + ` where id = %s)`
	err = db.QueryRowContext(ctx, fmt.Sprintf(`
		select drawn, `+witness+`, `+witness+`, `+witness+`
		from (select max(coalesce((select seq from sqlite_sequence where name = ?3 collate nocase), 0), coalesce(max(id), 0)) drawn from `+d.quoted+`)`,
		"drawn", "?1", "?2"), saved, next, d.table).Scan(&n.drawn, &n.atDrawn, &n.atSaved, &n.atNext)
	return n, err
}

// continues is false if ids went back. The witness catches ids that went back and have since passed their old value.
func (n numbering) continues(saved state) bool {
	return n.drawn >= saved.High && (n.atSaved == nil || digest(n.atSaved) == saved.Witness)
}

func digest(witness []byte) string { return fmt.Sprintf("%.8x", sha256.Sum256(witness)) }

func (d *dialect) Continues(ctx context.Context, messages sqlstore.Querier, encoded []byte) (bool, error) {
	saved := decode(encoded)
	now, err := d.readNumbering(ctx, messages, saved.High, saved.High)
	if err != nil {
		return false, err
	}
	file, err := os.Stat(d.path)
	return err == nil && inode(file) == saved.Inode && now.continues(saved), err
}

func (d *dialect) Gaps(context.Context, []byte) (open, lowest int64, err error) { return 0, 0, nil }
