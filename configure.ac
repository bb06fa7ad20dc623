AC_PREREQ([2.69])
m4_define([weft_major], [0])
m4_define([weft_minor], [10])
AC_INIT([weft], [weft_major.weft_minor])
AC_CONFIG_SRCDIR([prov/api/provider.c])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([build-aux/m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects -Wall])
AM_SILENT_RULES([yes])

AC_DEFINE([WEFT_VERSION_MAJOR], [weft_major], [The provider's major version.])
AC_DEFINE([WEFT_VERSION_MINOR], [weft_minor], [The provider's minor version.])

AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static])

m4_ifndef([PKG_PROG_PKG_CONFIG], [m4_fatal([pkg-config is missing: install the package pkgconf])])
PKG_PROG_PKG_CONFIG
AS_IF([test -z "$PKG_CONFIG"], [AC_MSG_ERROR([pkg-config is missing: install the package pkgconf])])

dnl WEFT_REQUIRE(variable prefix, pkg-config module, Debian package[, further advice])
AC_DEFUN([WEFT_REQUIRE],
	[PKG_CHECK_MODULES([$1], [$2], [], [AC_MSG_ERROR([$2 is missing: install the package $3$4])])])

WEFT_REQUIRE([FABRIC], [libfabric >= 1.17], [libfabric-dev])
WEFT_REQUIRE([IBVERBS], [libibverbs], [libibverbs-dev])
WEFT_REQUIRE([RDMACM], [librdmacm], [librdmacm-dev])
WEFT_REQUIRE([CRYPTO], [libcrypto >= 1.1.1], [libssl-dev])
WEFT_REQUIRE([NL], [libnl-3.0], [libnl-3-dev])
WEFT_REQUIRE([NL_ROUTE], [libnl-route-3.0], [libnl-route-3-dev])

AC_ARG_ENABLE([tests],
	[AS_HELP_STRING([--enable-tests], [require Criterion, which make check needs (default: use it if found)])],
	[], [enable_tests=auto])
AS_CASE([$enable_tests],
	[yes], [WEFT_REQUIRE([CRITERION], [criterion], [libcriterion-dev])],
	[auto], [PKG_CHECK_MODULES([CRITERION], [criterion], [enable_tests=yes],
		[AC_MSG_NOTICE([not building the tests: they need the package libcriterion-dev])])])
AM_CONDITIONAL([TESTS_ENABLED], [test "$enable_tests" = yes])

AC_ARG_WITH([modulepath],
	[AS_HELP_STRING([--with-modulepath=FOLDER], [install the modulefile there (default: DATADIR/modulefiles)])],
	[], [with_modulepath='${datadir}/modulefiles'])
AC_SUBST([modulefiledir], ["$with_modulepath/weft"])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [WEFT_CFLAGS="$WEFT_CFLAGS -Werror"])

AC_ARG_WITH([sanitizer],
	[AS_HELP_STRING([--with-sanitizer=LIST], [build with -fsanitize=LIST, such as address,undefined])],
	[WEFT_CFLAGS="$WEFT_CFLAGS -fsanitize=$withval -fno-sanitize-recover=all -fno-omit-frame-pointer"])
dnl The short paths cross the layers, and each call's constants remove most of their work.
dnl Packing their few stores into vectors only slows them, by a tenth.
AC_ARG_ENABLE([lto],
	[AS_HELP_STRING([--disable-lto], [do without link-time optimisation (default: use it with gcc)])])
AS_IF([test "$enable_lto" != no && test -z "$with_sanitizer"],
	[AC_MSG_CHECKING([for gcc's link-time optimisation])
	plain_cflags=$CFLAGS
	CFLAGS="$CFLAGS -Werror -flto=auto -flto-partition=one"
	AC_LINK_IFELSE([AC_LANG_PROGRAM()], [enable_lto=yes LTO_CFLAGS="-flto=auto -flto-partition=one -fno-tree-slp-vectorize"], [enable_lto=no])
	CFLAGS=$plain_cflags
	AC_MSG_RESULT([$enable_lto])])
AC_SUBST([LTO_CFLAGS])
AC_SUBST([WEFT_CFLAGS])

AC_CONFIG_FILES([Makefile rpm/weft.spec])
AC_OUTPUT
