// Package compat has only tests. They open, through the public API and with no
// server, the records that the released version wrote to real servers.
//
// The files in testdata are the output of integration/released/testdata/writer.
// They stand for what users have stored, so they never change: a later release
// adds a directory of its own.
package compat
