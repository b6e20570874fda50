package postgres

import "context"

// Session is where a URL leads.
type Session struct {
	Version, Database, Role string
}

// Describe fails unless the server is a primary that takes writes.
func (db *DB) Describe(ctx context.Context) (session Session, err error) {
	var readOnly bool
	err = db.Pool().QueryRow(ctx, `
		select split_part(current_setting('server_version'), ' ', 1), current_database(), current_user,
		  current_setting('transaction_read_only')::boolean`,
	).Scan(&session.Version, &session.Database, &session.Role, &readOnly)
	if readOnly {
		err = errReadOnly
	}
	return session, err
}
